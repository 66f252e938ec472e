"""Registry of the procedural shape generators, and random deformation of existing meshes."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pc_completion_training.simulation.procedural import furniture, household, people_vehicles
from pc_completion_training.simulation.procedural.solids import Mesh

# Draws a mesh in metres, with z up.
ShapeGenerator = Callable[[Generator], Mesh]

_FREQUENCIES: dict[ShapeGenerator, int] = {
    household.generate_box: 6,
    household.generate_can: 4,
    household.generate_bottle: 4,
    household.generate_bowl: 2,
    household.generate_mug: 2,
    household.generate_vase: 2,
    household.generate_fruit: 2,
    household.generate_tool: 3,
    household.generate_gadget: 2,
    furniture.generate_table: 4,
    furniture.generate_chair: 6,
    furniture.generate_sofa: 3,
    furniture.generate_cabinet: 2,
    furniture.generate_bed: 1,
    furniture.generate_barrel: 1,
    people_vehicles.generate_person: 2,
    people_vehicles.generate_animal: 1,
    people_vehicles.generate_car: 2,
    people_vehicles.generate_cycle: 1,
}
# Interleaved, so that a short prefix includes every generator.
GENERATORS = tuple(
    generator
    for repetition in range(max(_FREQUENCIES.values()))
    for generator, frequency in _FREQUENCIES.items()
    if repetition < frequency
)


def _warp_values(values: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random monotonic piecewise-linear map to `values`."""
    knots = np.linspace(values.min(), values.max(), rng.integers(3, 6))
    lengths = np.diff(knots) * np.exp(rng.uniform(-0.55, 0.55, len(knots) - 1))
    return np.interp(values, knots, knots[0] + np.append(0, lengths.cumsum()))


def reproportion_vertices(vertices: np.ndarray, rng: Generator) -> np.ndarray:
    """Randomly change a shape's proportions, preserving its mirror and rotational symmetries.

    Args:
        vertices: (V, 3) coordinates, centred on the origin with z up.
        rng: The source of randomness.

    Returns:
        (V, 3) deformed vertices, in the same unit.
    """
    xy, z = vertices[:, :2].astype(np.float64), _warp_values(vertices[:, 2], rng)
    radii = np.linalg.norm(xy, axis=1, keepdims=True)
    is_round = radii.max() < 1.1 * np.abs(xy).max(axis=0).min()
    if is_round:
        xy *= _warp_values(np.append(radii, 0), rng)[:-1, None] / np.maximum(radii, 1e-9)
    else:
        for column in xy.T:
            column[:] = np.sign(column) * _warp_values(np.append(np.abs(column), 0), rng)[:-1]
    if rng.random() < (0.6 if is_round else 0.15):
        xy *= np.exp(rng.uniform(-0.35, 0.35) * (z[:, None] - z.min()) / (np.ptp(z) + 1e-9))
    return np.column_stack([xy, z])
