"""Generators of furniture. Each draws a mesh from `rng`, in metres on z = 0, with its back towards +y."""

import numpy as np
from numpy.random import Generator

from pc_completion_training.simulation.procedural import solids
from pc_completion_training.simulation.procedural.solids import (
    Mesh,
    create_cuboid,
    create_superellipsoid,
    create_tube,
    merge_meshes,
    mirror_mesh,
    revolve_profile,
    translate_mesh,
)


def _generate_legs(rng: Generator, width: float, depth: float, height: float) -> Mesh:
    """Generate four square or splayed round legs, with optional rails between them."""
    leg, inset = rng.uniform(0.02, 0.065), rng.uniform(0, 0.08) * min(width, depth)
    x, y = (width - leg) / 2 - inset, (depth - leg) / 2 - inset
    if rng.random() < 0.55:
        splay, parts = 0.0, [create_cuboid(x, y, 0, leg, leg, height)]
    else:
        splay = max(rng.uniform(-0.1, 0.2), 0) * height
        parts = [
            create_tube([(x + splay, y + splay, 0), (x, y, height)], [leg * rng.uniform(0.3, 0.5), leg / 2])
        ]
    rail_fraction = rng.choice([0.02, rng.uniform(0.2, 0.5)], p=[0.25, 0.75])
    x, y = x + splay * (1 - rail_fraction), y + splay * (1 - rail_fraction)
    for start, probability in (((x, 0), 0.3), ((0, y), 0.2)):
        if rng.random() < probability:
            parts.append(
                create_tube([(*start, rail_fraction * height), (x, y, rail_fraction * height)], leg / 3)
            )
    return mirror_mesh(mirror_mesh(merge_meshes(*parts)), 1)


def _generate_pedestal(rng: Generator, base_radius: float, height: float, spoke_count: int) -> Mesh:
    """Generate a column on `spoke_count` spokes, or on a disc if that is 0."""
    column = create_tube([(0, 0, 0.04), (0, 0, height)], rng.uniform(0.02, 0.05))
    if not spoke_count:
        return merge_meshes(
            column,
            revolve_profile([(0, 0), (base_radius, 0), (base_radius, 0.015), (0, rng.uniform(0.03, 0.1))]),
        )
    castor = 0.055 * (spoke_count == 5)
    foot = create_tube(
        [(0, 0, castor + rng.uniform(0.03, 0.1)), (base_radius, 0, castor + 0.015)], rng.uniform(0.014, 0.025)
    )
    if castor:
        foot = merge_meshes(
            foot, create_tube([(base_radius, -0.02, castor / 2), (base_radius, 0.02, castor / 2)], castor / 2)
        )
    angles = rng.uniform(0, 2 * np.pi) * (spoke_count != 4) + np.arange(spoke_count) * 2 * np.pi / spoke_count
    return merge_meshes(column, *(solids.rotate_mesh(foot, 2, angle) for angle in angles))


def generate_table(rng: Generator) -> Mesh:
    """Generate a round or rectangular table, on legs, side panels or a pedestal."""
    width, depth, height, top = rng.uniform((0.45, 0.45, 0.38, 0.018), (2.0, 1.0, 0.9, 0.06))
    if rng.random() < 0.3:
        surface = translate_mesh(
            revolve_profile(solids.create_bevelled_profile(depth * 0.6, top)), 0, 0, height
        )
        if rng.random() < 0.4:
            return merge_meshes(surface, _generate_legs(rng, 0.8 * depth, 0.8 * depth, height))
        return merge_meshes(
            surface,
            _generate_pedestal(rng, depth * rng.uniform(0.25, 0.45), height, int(rng.choice([0, 3, 4]))),
        )
    parts, variant_draw = [create_cuboid(0, 0, height, width, depth, top)], rng.random()
    if variant_draw < 0.7:
        parts.append(_generate_legs(rng, width, depth, height))
        apron = rng.uniform(0.04, 0.12)
        if rng.random() < 0.5:
            parts.append(create_cuboid(0, 0, height - apron, width - 0.08, depth - 0.08, apron))
    elif variant_draw < 0.9:
        parts.append(
            mirror_mesh(create_cuboid(width * rng.uniform(0.4, 0.48), 0, 0, top, 0.9 * depth, height))
        )
        if rng.random() < 0.4:
            parts.append(create_cuboid(0.33 * width, 0, 0.05, 0.28 * width, 0.9 * depth, height - 0.05))
    else:
        parts.append(_generate_pedestal(rng, depth * 0.4, height, int(rng.choice([0, 4]))))
    if variant_draw < 0.9 and rng.random() < 0.2:
        parts.append(create_cuboid(0, 0, height * rng.uniform(0.15, 0.5), 0.9 * width, 0.85 * depth, 0.02))
    return merge_meshes(*parts)


def _generate_chair_back(rng: Generator, width: float, height: float, is_padded: bool) -> Mesh:
    """Generate a vertical chair back at the origin."""
    gap = height * max(rng.uniform(-0.3, 0.55), 0)
    posts = mirror_mesh(create_cuboid(width / 2 - 0.02, 0, -0.03, 0.03, 0.025, height))
    if is_padded:
        panel = create_superellipsoid(
            0, 0, gap / 2, width, rng.uniform(0.03, 0.1), height - gap / 2, rng.uniform(3, 8)
        )
        return merge_meshes(
            panel, posts if rng.random() < 0.4 else create_cuboid(0, 0.03, -0.05, 0.07, 0.025, height * 0.6)
        )
    variant_draw, rail = rng.random(), rng.uniform(0.04, 0.1)
    if variant_draw < 0.4:
        return merge_meshes(posts, create_superellipsoid(0, 0, gap, width, 0.025, height - gap, 12))
    slat_count = rng.integers(1, 5)
    if variant_draw < 0.7:
        slats = [
            create_cuboid(0, 0, height * i / (slat_count + 1), width, 0.018, rail / 2)
            for i in range(1, slat_count + 1)
        ]
    else:
        positions = np.linspace(-0.5, 0.5, slat_count + 3)[1:-1] * width
        slats = [create_cuboid(x, 0, 0, rail / 2, 0.018, height) for x in positions]
    return merge_meshes(posts, create_superellipsoid(0, 0, height - rail, width, 0.025, rail, 12), *slats)


def generate_chair(rng: Generator) -> Mesh:
    """Generate a stool, dining chair or office chair."""
    width, depth, height = rng.uniform((0.36, 0.36, 0.38), (0.58, 0.54, 0.5))
    is_swivel_chair, is_stool = rng.random() < 0.3, rng.random() < 0.12
    is_padded = is_swivel_chair or rng.random() < 0.4
    height, thickness = (
        height * (rng.uniform(0.8, 1.7) if is_stool else 1),
        rng.uniform(0.02, 0.11 if is_padded else 0.05),
    )
    base = (
        _generate_pedestal(rng, rng.uniform(0.25, 0.34), height, int(rng.choice([5, 5, 4, 0])))
        if is_swivel_chair
        else None
    )
    seat = create_superellipsoid(
        0, 0, height - 0.01, width, depth, thickness, rng.uniform(3, 6 if is_padded else 20)
    )
    parts = [base or _generate_legs(rng, 0.95 * width, 0.95 * depth, height), seat]
    if is_stool:
        return merge_meshes(*parts)
    vertices, faces = _generate_chair_back(
        rng, width * rng.uniform(0.85, 1), rng.uniform(0.3, 0.7 if is_swivel_chair else 0.55), is_padded
    )
    lean, curve = rng.uniform(0, 0.25), max(rng.uniform(-0.5, 1.2), 0)
    vertices[:, 1] += lean * vertices[:, 2] + curve * (width**2 / 4 - vertices[:, 0] ** 2)
    parts.append(translate_mesh((vertices, faces), 0, depth / 2 - 0.03, height + thickness / 2))
    if rng.random() < (0.7 if is_swivel_chair else 0.3):
        x, armrest_height = width / 2 + 0.01, height + thickness + rng.uniform(0.15, 0.22)
        front, rear = -depth * rng.uniform(0.15, 0.45), depth * (0.25 if is_swivel_chair else 0.5)
        post = front / 4 if is_swivel_chair else front + 0.02
        arm = create_superellipsoid(
            x, (front + rear) / 2, armrest_height, rng.uniform(0.03, 0.08), rear - front, 0.03, 5
        )
        parts.append(
            mirror_mesh(
                merge_meshes(
                    arm, create_tube([(x - 0.02, post, height), (x, post, armrest_height + 0.01)], 0.015)
                )
            )
        )
    return merge_meshes(*parts)


def generate_sofa(rng: Generator) -> Mesh:
    """Generate an armchair, sofa or corner sofa."""
    seat_count, exponent = rng.choice([1, 1, 2, 3]), rng.uniform(4, 16)
    seat_width, depth, height, back, arm = rng.uniform(
        (0.48, 0.7, 0.38, 0.25, 0.07), (0.75, 1.0, 0.5, 0.55, 0.28)
    )
    clearance, thickness, width = (
        max(rng.uniform(-0.05, 0.2), 0.01),
        rng.uniform(0.12, 0.3),
        seat_count * seat_width,
    )
    parts = [_generate_legs(rng, width + arm, 0.9 * depth, clearance + 0.02)]
    parts.append(create_superellipsoid(0, 0, clearance, width + arm, depth, 0.7 * height - clearance, 20))
    for x in (np.arange(seat_count) - (seat_count - 1) / 2) * seat_width:
        parts.append(create_superellipsoid(x, -0.02, 0.6 * height, seat_width, depth, 0.4 * height, exponent))
    if seat_count == 3 and rng.random() < 0.25:
        parts.append(
            create_superellipsoid(
                seat_width, -depth * 0.7, clearance, seat_width, depth, height - clearance, exponent
            )
        )
    vertices, faces = create_superellipsoid(
        0, 0, clearance, width + arm, thickness, height + back - clearance, exponent
    )
    vertices[:, 1] += (depth - thickness) / 2 + vertices[:, 2] * rng.uniform(0, 0.18)
    parts.append((vertices, faces))
    if rng.random() < 0.85:
        arm_height = height + back * rng.uniform(0.25, 0.9) - clearance
        parts.append(
            mirror_mesh(
                create_superellipsoid((width + arm) / 2, 0, clearance, arm, depth, arm_height, exponent)
            )
        )
    return merge_meshes(*parts)


def generate_cabinet(rng: Generator) -> Mesh:
    """Generate a closed cabinet or open shelves."""
    width, depth, height = rng.uniform((0.35, 0.28, 0.4), (1.6, 0.65, 1.9))
    clearance = max(rng.uniform(-0.2, 0.2), 0)
    parts = [_generate_legs(rng, width, depth, clearance)] if clearance > 0.03 else []
    if rng.random() < 0.55:
        lip = rng.uniform(0, 0.04)
        top = create_cuboid(0, 0, clearance + height, width + lip, depth + lip, 0.025)
        return merge_meshes(*parts, create_cuboid(0, 0, clearance, width, depth, height), top)
    shelf_heights = np.linspace(0, height, 2 + int(height / rng.uniform(0.3, 0.5)))
    parts += [create_cuboid(0, 0, clearance + z, width, depth, 0.02) for z in shelf_heights]
    if rng.random() < 0.7:
        parts.append(create_cuboid(0, depth / 2, clearance, width, 0.015, height))
    return merge_meshes(*parts, mirror_mesh(create_cuboid(width / 2, 0, clearance, 0.02, depth, height)))


def generate_bed(rng: Generator) -> Mesh:
    """Generate a bed with a headboard and pillows."""
    width, length, clearance, thickness = rng.uniform((0.9, 1.9, 0.03, 0.2), (1.9, 2.2, 0.3, 0.4))
    top = clearance + thickness
    mattress = create_superellipsoid(0, 0, clearance, width, length, thickness, rng.uniform(8, 20))
    head = create_cuboid(
        0, length / 2, clearance, width, rng.uniform(0.03, 0.12), thickness + rng.uniform(0.1, 0.7)
    )
    pillow = create_superellipsoid(
        width / 4, length / 2 - 0.3, top - 0.03, 0.42 * width, 0.4, rng.uniform(0.04, 0.16), 3
    )
    return merge_meshes(
        _generate_legs(rng, width, length, clearance + 0.02), mattress, head, mirror_mesh(pillow)
    )


def generate_barrel(rng: Generator) -> Mesh:
    """Generate a round or square bin, tub or planter, open or with a lid."""
    radius = rng.uniform(0.17, 0.35)
    height, foot = radius * rng.uniform(1.8, 4), rng.uniform(0.65, 1)
    if rng.random() < 0.5:
        profile = solids.create_vessel_profile(radius, height, foot, rng.uniform(1, 1.5), 0.012)
    else:
        lid = (1.06 * radius, height), (1.06 * radius, 1.04 * height), (0, rng.uniform(1.04, 1.2) * height)
        profile = [(0, 0), (foot * radius, 0), (radius, height), *lid]
    return revolve_profile(profile, *(rng.uniform((0.65, 4), (1, 12)) if rng.random() < 0.55 else ()))
