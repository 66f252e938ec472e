"""Generators of tabletop objects. Each draws a mesh from `rng`, in metres with z up."""

import numpy as np
from numpy.random import Generator

from pc_completion_training.simulation.procedural import solids
from pc_completion_training.simulation.procedural.solids import (
    Mesh,
    create_arc,
    create_cuboid,
    create_superellipsoid,
    create_tube,
    merge_meshes,
    revolve_profile,
    translate_mesh,
)


def _sample_extents(rng: Generator, min_extent: float, max_extent: float) -> np.ndarray:
    """Draw three log-uniform side lengths."""
    return np.exp(rng.uniform(np.log(min_extent), np.log(max_extent), 3))


def _generate_handle(rng: Generator, radius: float, height: float) -> Mesh:
    radius_z = height * rng.uniform(0.22, 0.38)
    path = create_arc(
        radius, height * rng.uniform(0.5, 0.6), min(radius_z, radius) * rng.uniform(0.8, 1.3), radius_z, 1.62
    )
    return create_tube(path, radius * rng.uniform(0.09, 0.18))


def generate_box(rng: Generator) -> Mesh:
    """Generate a box with sharp or rounded edges."""
    width, depth, height = _sample_extents(rng, 0.04, 0.25)
    if rng.random() < 0.6:
        return create_cuboid(0, 0, 0, width, depth, height)
    bevel = rng.uniform(0, 0.1) * min(width, height)
    return revolve_profile(
        solids.create_bevelled_profile(width / 2, height, bevel), depth / width, rng.uniform(4, 14)
    )


def generate_can(rng: Generator) -> Mesh:
    """Generate an upright cylinder with chamfered rims."""
    radius = rng.uniform(0.025, 0.06)
    return revolve_profile(
        solids.create_bevelled_profile(radius, radius * rng.uniform(0.7, 4.5), radius * rng.uniform(0, 0.12))
    )


def generate_bottle(rng: Generator) -> Mesh:
    """Generate a closed bottle with a round or flattened cross-section."""
    radius, height = rng.uniform(0.03, 0.06), rng.uniform(0.14, 0.3)
    neck, shoulder = radius * rng.uniform(0.25, 0.75), rng.uniform(0.5, 0.8)
    throat = min(shoulder + rng.uniform(0.05, 0.3), 0.95)
    waist, chest = rng.uniform((0.85, 0.9), (1.05, 1))
    body = (0, 0), (0.9, 0), (1, 0.04), (waist, shoulder / 2), (chest, shoulder)
    profile = [(r * radius, z * height) for r, z in body]
    profile += [(0.65 * radius + 0.35 * neck, (shoulder + throat) / 2 * height), (neck, throat * height)]
    profile += [(neck * rng.uniform(0.7, 1.1), height), (0, height)]
    if rng.random() < 0.5:
        return revolve_profile(profile)
    vertices, faces = revolve_profile(profile, rng.uniform(0.45, 0.9), rng.uniform(2, 4))
    if rng.random() < 0.3:
        vertices[:, 0] += (radius - neck) * rng.random() * (vertices[:, 2] / height) ** 3
    return vertices, faces


def generate_bowl(rng: Generator) -> Mesh:
    """Generate an open vessel: a plate, bowl, pot, tray or tub."""
    radius = rng.uniform(0.05, 0.13)
    height, wall_thickness = radius * rng.uniform(0.15, 1.1), radius * rng.uniform(0.02, 0.07)
    profile = solids.create_vessel_profile(
        radius, height, rng.uniform(0.3, 0.9), rng.uniform(1, 2), wall_thickness
    )
    return revolve_profile(profile, *(rng.uniform((0.55, 3), (1, 10)) if rng.random() < 0.2 else ()))


def generate_mug(rng: Generator) -> Mesh:
    """Generate a cup, usually with a handle."""
    radius = rng.uniform(0.035, 0.06)
    height, wall_thickness = radius * rng.uniform(1.5, 3.5), radius * rng.uniform(0.04, 0.12)
    cup = revolve_profile(
        solids.create_vessel_profile(radius, height, rng.uniform(0.7, 1), rng.uniform(1, 2.5), wall_thickness)
    )
    return merge_meshes(cup, _generate_handle(rng, radius, height)) if rng.random() < 0.7 else cup


def generate_vase(rng: Generator) -> Mesh:
    """Generate a surface of revolution, such as a jar, jug, kettle, glass or lamp."""
    height, positions = rng.uniform(0.08, 0.35), np.linspace(0, 1, 24)
    knots = np.sort([0, 1, *rng.random(rng.integers(1, 5))])
    radii = np.interp(positions, knots, rng.uniform(0.2, 1, len(knots))) * height * rng.uniform(0.2, 0.65)
    if rng.random() < 0.6:
        radii = np.convolve(np.pad(radii, 2, "edge"), np.full(5, 0.2), "valid")
    outer_profile = list(zip(radii, positions * height, strict=True))
    is_open = rng.random() < 0.5
    body = revolve_profile(
        solids.create_shell_profile(outer_profile, 0.015 * height)
        if is_open
        else [(0, 0), *outer_profile, (0, height)]
    )
    return (
        merge_meshes(body, _generate_handle(rng, radii[6:20].mean(), height)) if rng.random() < 0.25 else body
    )


def generate_fruit(rng: Generator) -> Mesh:
    """Generate a curved or round fruit, or a soft packet."""
    variant_draw = rng.random()
    if variant_draw < 0.3:
        radii = rng.uniform(0.012, 0.025) * np.sin(np.linspace(0.15, np.pi - 0.15, 11)) ** 0.5
        half_angle = rng.uniform(0.15, 1.1)
        bend = 0.09 / half_angle
        return solids.rotate_mesh(create_tube(create_arc(0, 0, bend, bend, half_angle), radii), 1, np.pi / 2)
    if variant_draw < 0.65:
        vertices, faces = create_superellipsoid(
            0, 0, 0, 0.08, 0.08, rng.uniform(0.06, 0.12), rng.uniform(1.9, 2.4)
        )
        vertices[:, :2] *= 1 - max(rng.uniform(-4, 4), 0) * vertices[:, 2:]
        return vertices, faces
    width, depth, height = _sample_extents(rng, 0.04, 0.22)
    return create_superellipsoid(0, 0, 0, width, depth, height, rng.uniform(2.3, 6))


def generate_tool(rng: Generator) -> Mesh:
    """Generate a hand tool: a grip with a transverse head and optional base, a blade, or jaws."""
    length, thickness = rng.uniform(0.08, 0.22), rng.uniform(0.007, 0.022)
    parts = [
        create_superellipsoid(
            0, 0, 0, 2 * thickness, thickness * rng.uniform(2, 3), length, rng.uniform(3, 6)
        )
    ]
    variant_draw = rng.random()
    if variant_draw < 0.45:
        head, head_length = thickness * rng.uniform(1, 1.6), length * rng.uniform(0.4, 1.1)
        positions = np.linspace(-1, 1, 5) * head_length / 2 + rng.uniform(0, 0.3) * head_length
        parts.append(create_tube([(0, y, length) for y in positions], head * rng.uniform(0.5, 1.1, 5)))
        if rng.random() < 0.4:
            width, depth, height = thickness * rng.uniform((2.5, 3, 1), (4, 6, 2.5))
            parts.append(create_superellipsoid(0, thickness, -thickness, width, depth, height, 8))
    elif variant_draw < 0.8:
        width, depth, height = rng.uniform((0.003, 0.008, 0.05), (0.012, 0.08, 0.15))
        parts.append(create_superellipsoid(0, 0, 0.95 * length, width, depth, height, rng.uniform(2, 8)))
    else:
        jaw = solids.rotate_mesh(
            translate_mesh(parts.pop(), 0, 0, -length * rng.uniform(0.55, 0.9)), 0, rng.uniform(0.1, 0.45)
        )
        parts.append(solids.mirror_mesh(jaw, 1))
    tool = merge_meshes(*parts)
    return solids.rotate_mesh(tool, 1, np.pi / 2) if rng.random() < 0.7 else tool


def generate_gadget(rng: Generator) -> Mesh:
    """Generate a toy or appliance: a body with a few attached parts, most of them mirrored."""
    body = _sample_extents(rng, 0.06, 0.25)
    parts = [
        create_superellipsoid(0, 0, -body[2] / 2, body[0], body[1], body[2], int(rng.choice([2, 3, 6, 20])))
    ]
    for _ in range(rng.integers(1, 6)):
        width, depth, height = _sample_extents(rng, 0.1, 0.8) * body.mean()
        part = create_superellipsoid(0, 0, -height / 2, width, depth, height, int(rng.choice([2, 4, 20])))
        if rng.random() < 0.4:
            part = solids.rotate_mesh(
                create_tube([(0, 0, -height), (0, 0, height)], width / 3), int(rng.integers(3)), np.pi / 2
            )
        position = rng.uniform(-0.4, 0.4, 3) * (rng.random() < 0.5, 1, 1)
        position[rng.integers(3)] = 0.5
        part = translate_mesh(part, *position * body)
        parts.append(solids.mirror_mesh(part) if rng.random() < 0.85 else part)
    return merge_meshes(*parts)
