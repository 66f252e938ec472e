"""Generators of people, animals and vehicles. Each draws a mesh from `rng`, in metres, z up, facing -y."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from pc_completion_training.simulation.procedural import solids
from pc_completion_training.simulation.procedural.solids import (
    Mesh,
    create_cuboid,
    create_rotation,
    create_superellipsoid,
    create_tube,
    merge_meshes,
    mirror_mesh,
    translate_mesh,
)


def _create_limb(
    root: ArrayLike, length: float, radius: float, swing: float, bend: float, spread: float
) -> tuple[Mesh, np.ndarray]:
    """Return a tapered two-segment limb below `root`, and its end point. Positive angles are forwards."""
    upper, lower = (
        (0, 0, -length / 2) @ create_rotation(0, -angle) @ create_rotation(1, -spread)
        for angle in (swing, swing + bend)
    )
    joint = np.asarray(root) + upper
    end = joint + lower
    return create_tube(
        [root, joint - upper / 2, joint, end - lower * 0.6, end],
        radius * np.array([1, 0.95, 0.7, 0.68, 0.48]),
    ), end


def generate_person(rng: Generator) -> Mesh:
    """Generate a standing, walking or seated person, with the hips at the origin."""
    body_scale, waist_scale = rng.uniform(0.85, 1.3), rng.uniform(0.85, 1.1)
    is_sitting, stride = rng.random() < 0.15, max(rng.uniform(-0.4, 0.45), 0)
    trunk = (
        (0, -0.1),
        (0.16, -0.05),
        (0.175, 0.03),
        (0.155 * waist_scale, 0.2),
        (0.18, 0.4),
        (0.17, 0.5),
        (0.05, 0.57),
    )
    parts = [
        solids.revolve_profile(
            [(r * body_scale, z) for r, z in (*trunk, (0.045, 0.66))], rng.uniform(0.6, 0.75), 2.5
        )
    ]
    parts.append(create_superellipsoid(0, -0.015, 0.6, 0.16, 0.2, 0.235, 2.2))
    if not is_sitting and rng.random() < 0.2:
        hem = rng.uniform(0.2, 0.28) * body_scale, -rng.uniform(0.2, 0.6)
        parts.append(solids.revolve_profile([(0, hem[1]), hem, (0.17 * body_scale, 0.05)], 0.75))
    for side in (-1, 1):
        swing, bend = (
            (1.5, -rng.uniform(1, 1.7)) if is_sitting else (side * stride, -stride * rng.uniform(0, 1.2))
        )
        leg, ankle = _create_limb(
            (side * 0.085 * body_scale, 0, 0),
            0.84,
            0.09 * body_scale,
            swing,
            bend,
            side * rng.uniform(0, 0.12),
        )
        lift, elbow, spread = rng.exponential((0.15, 0.45, 0.18)).clip(max=(1.5, 2.2, 1.5))
        shoulder = side * 0.19 * body_scale, 0, 0.48
        arm, wrist = _create_limb(
            shoulder, 0.6, 0.052 * body_scale, lift - side * stride, elbow, side * (0.08 + spread)
        )
        foot = translate_mesh(create_superellipsoid(0, -0.06, -0.07, 0.1, 0.26, 0.09, 3), *ankle)
        parts += [
            leg,
            foot,
            arm,
            translate_mesh(create_superellipsoid(0, 0, -0.09, 0.05, 0.09, 0.14, 2), *wrist),
        ]
    return merge_meshes(*parts)


def generate_animal(rng: Generator) -> Mesh:
    """Generate a quadruped, between the sizes of a toy and a horse."""
    width, girth, legs, head = rng.uniform((0.25, 0.3, 0.2, 0.18), (0.5, 0.5, 0.7, 0.4))
    neck = np.array([0, -0.45, 0.05]) + rng.uniform((0, -0.25, 0), (0, -0.05, 0.4))
    parts = [
        create_superellipsoid(0, 0, -girth / 2, width, 1, girth, rng.uniform(2, 3)),
        create_tube([(0, -0.3, 0), neck], head / 2.5),
    ]
    parts.append(
        translate_mesh(
            create_superellipsoid(0, -head / 4, -head / 2, head * 0.8, head * rng.uniform(1, 1.7), head, 2.2),
            *neck,
        )
    )
    parts.append(
        mirror_mesh(
            translate_mesh(
                create_superellipsoid(head / 3, 0, head / 3, 0.07, 0.03, rng.uniform(0.04, 0.2), 2), *neck
            )
        )
    )
    parts.append(create_tube([(0, 0.45, 0.05), rng.uniform((0, 0.55, -0.3), (0, 0.9, 0.3))], [0.035, 0.015]))
    radius, stride = width * rng.uniform(0.17, 0.3), max(rng.uniform(-0.3, 0.3), 0)
    for side, direction in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        root = side * width * 0.27, direction * 0.32, 0
        parts.append(_create_limb(root, legs + girth / 2, radius, side * direction * stride, -0.1, 0)[0])
    vertices, faces = merge_meshes(*parts)
    return vertices * np.exp(rng.uniform(np.log(0.1), np.log(1.6))), faces


def _create_wheel(x: float, y: float, radius: float, width: float) -> Mesh:
    disc = translate_mesh(
        solids.revolve_profile(solids.create_bevelled_profile(radius, width, 0.25 * width)), 0, 0, -width / 2
    )
    return translate_mesh(solids.rotate_mesh(disc, 1, np.pi / 2), x, y, radius)


def generate_car(rng: Generator) -> Mesh:
    """Generate a saloon, estate, pick-up, van or lorry."""
    length, width, waist, roof, radius = rng.uniform((3.4, 1.6, 0.8, 0.42, 0.29), (5.2, 2.0, 1.15, 0.7, 0.42))
    windscreen, rear = rng.uniform(-0.3, -0.17), rng.choice([0.1, 0.33, 0.36, 0.48, 0.48])
    parts = []
    if is_tall := rng.random() < 0.3:
        length, width, roof, windscreen = (
            length * rng.uniform(1, 2),
            width * 1.15,
            roof * 1.9,
            rng.uniform(-0.49, -0.36),
        )
        rear = rng.choice([-0.22, 0.49])
        if rear < 0:
            parts.append(
                create_cuboid(0, 0.15 * length, waist, 1.05 * width, 0.7 * length, rng.uniform(0.5, 2.3))
            )
    body = create_superellipsoid(0, 0, 0.6 * radius, width, length, waist - 0.5 * radius, rng.uniform(5, 14))
    body[0][:, 2] -= (
        (body[0][:, 2] - radius) * (body[0][:, 1] / length).clip(max=0) ** 2 * rng.uniform(0, 1.2)
    )
    front_rake, rear_rake = (
        rng.uniform(0, 0.4, 2) * (1, 0.1) if is_tall else rng.uniform((0.9, 0.3), (1.7, 1.3))
    )
    front, back, sill = windscreen * length, rear * length, 0.85 * waist
    top = (back - rear_rake * roof * (rear > 0.2), waist + roof), (front + front_rake * roof, waist + roof)
    vertices, faces = solids.extrude_outline([(front, sill), (back, sill), *top], 0.95 * width)
    vertices[:, 0] *= 1 - (vertices[:, 2] - sill) * (0.03 if is_tall else rng.uniform(0.2, 0.4))
    wheel = _create_wheel(width / 2 - 0.11, length * rng.uniform(0.28, 0.33), radius, 0.24)
    return merge_meshes(*parts, body, (vertices, faces), mirror_mesh(mirror_mesh(wheel), 1))


def generate_cycle(rng: Generator) -> Mesh:
    """Generate a bicycle or motorcycle."""
    radius, base, tyre = rng.uniform((0.22, 0.5, 0.015), (0.35, 0.72, 0.07))
    ring = create_tube(solids.create_arc(base, radius, radius, radius, np.pi / 2), tyre)
    ring = merge_meshes(ring, (ring[0] * (1, -1, 1) + (0, 2 * base, 0), ring[1]))
    bars = np.array([0, -0.7 * base, rng.uniform(0.9, 1.1)])
    saddle, crank, rod = (0, 0.4 * base, rng.uniform(0.7, 0.95)), (0, 0.15 * base, radius), 0.012 + tyre / 4
    hub, stem = (0, base, radius), bars - (0, 0.03, 0.18)
    links = (
        (bars, (0, -base, radius)),
        (stem, saddle),
        (stem, crank),
        (saddle, crank),
        (saddle, hub),
        (crank, hub),
    )
    parts = [mirror_mesh(ring, 1), *(create_tube(link, rod) for link in links)]
    parts.append(
        mirror_mesh(create_tube([bars, bars + rng.uniform((0.22, 0, 0), (0.36, 0.12, 0.05))], 0.016))
    )
    parts.append(create_superellipsoid(*saddle, 0.12 + 2.5 * tyre, 0.15 + 8 * tyre, 0.04 + tyre, 3))
    if tyre > 0.04:
        width, length, height = rng.uniform((0.25, 0.6, 0.35), (0.5, 1.2, 0.7))
        parts.append(create_superellipsoid(0, 0, 0.6 * radius, width, length, height, 3))
        parts.append(mirror_mesh(_create_wheel(0, base, 0.9 * radius, tyre), 1))
    return merge_meshes(*parts)
