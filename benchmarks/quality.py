"""Measures a model's accuracy, calibration, meshes and stability on held-out meshes and on real scans."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pc_completion import Completer, Completion
from pc_completion.model_file import InputConvention
from pc_completion.preprocessing.direction_estimation import estimate_view_and_up
from pc_completion.preprocessing.normalisation import normalise_to_pca_frame
from pc_completion.preprocessing.orientation import POINT_COUNT, compute_patches
from pc_completion.preprocessing.pipeline import preprocess
from pc_completion.structures import Scene
from pc_completion_training.evaluation.baselines import sample_mesh
from pc_completion_training.evaluation.pairs import Pair, read_pairs
from pc_completion_training.metrics.calibration import compute_calibration
from pc_completion_training.metrics.scan import compute_hit_mask, compute_scan_score, compute_true_diagonal
from pc_completion_training.metrics.solids import compute_volume
from pc_completion_training.simulation.dataset import SimulatedViews, ViewSettings, create_simulated_datasets
from pc_completion_training.simulation.views import Conditions

UTM_OFFSET = np.array([500_000.0, 5_400_000.0, 300.0])
BLEED_FRACTION = 0.03
# In % of the ground truth's diagonal.
MAX_SHIFT = 1.5
# The standard deviation of the added depth noise, in metres.
DEPTH_NOISE = 0.001
NOISE_TRIAL_COUNT = 5
MAX_VOLUME_VARIATION = 0.15
CONDITIONS = {
    "Held-out meshes": Conditions(),
    "Held-out meshes, coarse cameras": Conditions(coarse_share=1.0),
    "Held-out meshes, cut off by an edge": Conditions(cut_off_share=1.0),
}


def simulate_pairs(validation: SimulatedViews, view_count: int) -> tuple[list[Pair], list[Scene]]:
    """Simulate `view_count` views of the held-out families, other than those that validate training."""
    inputs = [validation.simulate_input(len(validation) + index) for index in range(view_count)]
    pairs = [Pair(shape.name, view.partial, view.complete, np.zeros(3), view.up) for shape, view, _ in inputs]
    return pairs, [scene for *_, scene in inputs]


def complete_pairs(completer: Completer, pairs: list[Pair]) -> list[Completion]:
    """Complete each of `pairs` independently, with its sensor and up."""
    _, partials, _, sensors, ups = zip(*pairs, strict=True)
    return completer.complete(partials, sensors, ups)


def get_inferred_points(completion: Completion) -> np.ndarray:
    return completion.points[~completion.observed]


def get_sensor(pair: Pair) -> np.ndarray:
    """Return the pair's sensor position, or the origin if it has none."""
    return np.zeros(3) if pair.sensor is None else pair.sensor


def complete_perturbed(completer: Completer, pair: Pair) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each perturbation's name, and the points inferred after it, in the pair's frame."""
    rng, points, sensor = np.random.default_rng(0), pair.partial.astype(np.float64), get_sensor(pair)

    def infer_points(
        cloud: np.ndarray, sensor: np.ndarray = sensor, up: np.ndarray | None = pair.up
    ) -> np.ndarray:
        return get_inferred_points(completer.complete([cloud], sensor, up)[0])

    yield "reordering", infer_points(rng.permutation(points))
    rotation = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    rotated_up = None if pair.up is None else pair.up @ rotation
    yield "rotation", infer_points(points @ rotation, sensor @ rotation, rotated_up) @ rotation.T
    yield "a UTM offset", infer_points(points + UTM_OFFSET, sensor + UTM_OFFSET) - UTM_OFFSET
    rays = rng.choice(points, 1 + int(BLEED_FRACTION * len(points))) - sensor
    wall_range = np.linalg.norm(points - sensor, axis=1).max() + 0.75 * compute_true_diagonal(pair.complete)
    bleed = sensor + wall_range * rays / np.linalg.norm(rays, axis=1, keepdims=True)
    yield "mask bleed", infer_points(np.vstack([points, bleed]))


def report_invariance(completer: Completer, pairs: list[Pair], completions: list[Completion]) -> None:
    """Print how far the inferred points move under perturbations that should not affect them."""
    shifts = defaultdict(list)
    for pair, completion in zip(pairs, completions, strict=True):
        if completion.skipped:
            continue
        if len(pair.partial) != completion.observed.sum():
            pair = pair._replace(partial=completion.points[completion.observed])
        before = get_inferred_points(completer.complete([pair.partial], get_sensor(pair), pair.up)[0])
        for name, after in complete_perturbed(completer, pair):
            shift = (KDTree(before).query(after)[0].mean() + KDTree(after).query(before)[0].mean()) / 2
            shifts[name].append(100 * shift / compute_true_diagonal(pair.complete))
    for name, values in shifts.items():
        excess_count = sum(value > MAX_SHIFT for value in values)
        print(f"  shift under {name}: max {max(values):.2f}%, {excess_count} over the limit of {MAX_SHIFT}%")


def report_volume_variation(completer: Completer, pairs: list[Pair]) -> None:
    """Print the range of each mesh's volume over trials of added depth noise, relative to its mean."""
    rng, variations = np.random.default_rng(0), {}
    for index, pair in enumerate(pairs):
        rays = pair.partial - get_sensor(pair)
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        clouds = pair.partial + rays * rng.normal(0, DEPTH_NOISE, (NOISE_TRIAL_COUNT, len(rays), 1))
        meshes = [completion.mesh for completion in completer.complete(list(clouds), pair.sensor, pair.up)]
        if all(meshes):
            volumes = [compute_volume(mesh) for mesh in meshes]
            variations[index] = np.ptp(volumes) / np.mean(volumes)
    if variations:
        values, worst_index = np.array(list(variations.values())), max(variations, key=variations.get)
        print(
            f"  volume range under {1000 * DEPTH_NOISE:g} mm of depth noise: median {np.median(values):.1%}, "
            f"max {values.max():.1%} ({pairs[worst_index].name}), "
            f"{np.sum(values > MAX_VOLUME_VARIATION)} of {len(values)} over {MAX_VOLUME_VARIATION:.0%}"
        )


def report_directions(pairs: list[Pair]) -> None:
    """Print the angular errors of the estimated view and up directions, where the true ones are known."""
    scenes = [Scene([pair.partial], pair.sensor, pair.up) for pair in pairs]
    cosines = []
    for scene in preprocess(scenes, POINT_COUNT, InputConvention()).scenes:
        observation = scene.objects[0].observation
        if observation.skipped:
            continue
        inliers = observation.points[observation.inlier_mask]
        _, samples, view, up = normalise_to_pca_frame(
            inliers, observation.sensor, observation.up, POINT_COUNT
        )
        if view is not None and up is not None:
            patches = compute_patches(samples)
            estimated_view, _ = estimate_view_and_up(patches, None, None)
            _, estimated_up = estimate_view_and_up(patches, view, None)
            cosines.append((estimated_view @ view, estimated_up @ up))
    if cosines:
        errors = np.degrees(np.arccos(np.clip(cosines, -1, 1))).T
        for name, angles in zip(("view direction, with no up", "up, with the sensor"), errors, strict=True):
            print(
                f"  {name}: median error {np.median(angles):.0f} degrees, {np.mean(angles > 60):.0%} over 60"
            )


def report_confidence(pairs: list[Pair], completions: list[Completion]) -> None:
    """Print the calibration of the inferred points' confidence, pooled over all objects."""
    confidences = np.concatenate([completion.confidence[~completion.observed] for completion in completions])
    hit_masks = [
        compute_hit_mask(get_inferred_points(completion), pair.complete)
        for pair, completion in zip(pairs, completions, strict=True)
    ]
    calibration = compute_calibration(confidences, np.concatenate(hit_masks))
    predicted, actual = (np.round(calibration[key], 2) for key in ("predicted", "actual"))
    print(f"  confidence by fifths: predicted {predicted}, actual {actual}")
    print(f"    mean gap {calibration['mean_gap']:.3f} (at most 0.10)", end=", ")
    print(f"top minus bottom {actual[-1] - actual[0]:.2f} (at least 0.30)")


def report_accuracy(
    title: str, pairs: list[Pair], completions: list[Completion], variants: dict[str, list[np.ndarray]]
) -> None:
    """Print the score of `completions`, and that of their meshes, the input and each of `variants`."""

    def compute_mean_score(clouds: list[np.ndarray]) -> np.ndarray:
        return np.mean(
            [compute_scan_score(cloud, pair.complete) for cloud, pair in zip(clouds, pairs, strict=True)],
            axis=0,
        )

    chamfer, f_score = compute_mean_score([completion.points for completion in completions])
    print(f"{title}, {len(pairs)} objects: Chamfer {chamfer:.2f}, F {f_score:.3f}")
    surfaces = [
        sample_mesh(completion.mesh) if completion.mesh else completion.points for completion in completions
    ]
    for name, clouds in {"input": [pair.partial for pair in pairs], **variants, "mesh": surfaces}.items():
        variant_chamfer, variant_f_score = compute_mean_score(clouds)
        ratio = variant_chamfer / chamfer
        print(f"  {name}: {variant_chamfer:.2f} / {variant_f_score:.3f}, Chamfer ratio {ratio:.2f}")


def report_pairs(completer: Completer, title: str, pairs: list[Pair], stability_count: int) -> None:
    """Print every measurement on `pairs`, with no scene. The first `stability_count` are also perturbed."""
    _, partials, _, sensors, _ = zip(*pairs, strict=True)
    completions = complete_pairs(completer, pairs)
    variants = {
        "without up": [completion.points for completion in completer.complete(partials, sensors)],
        "without sensor or up": [completion.points for completion in completer.complete(partials)],
    }
    report_accuracy(title, pairs, completions, variants)
    report_directions(pairs)
    report_confidence(pairs, completions)
    report_invariance(completer, pairs[:stability_count], completions[:stability_count])
    report_volume_variation(completer, pairs[:stability_count])


def report_scenes(completer: Completer, pairs: list[Pair], scenes: list[Scene]) -> None:
    """Print the accuracy and calibration on simulated `scenes`, each of which holds one of `pairs`."""
    completions = [completion for (completion,) in completer.complete_scenes(scenes)]
    variants = {"without the scene": [completion.points for completion in complete_pairs(completer, pairs)]}
    report_accuracy("Held-out meshes in scenes", pairs, completions, variants)
    report_confidence(pairs, completions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default", help="a shipped model's name, or a model file")
    parser.add_argument(
        "--meshes", type=Path, nargs="+", help="the directories or archives of the training meshes"
    )
    parser.add_argument("--views", type=int, default=300, help="simulated views per condition")
    parser.add_argument("--stability-views", type=int, default=300, help="objects per set to perturb")
    parser.add_argument("--scans", type=Path, help="a directory of pairs, as for `pc-completion evaluate`")
    options = parser.parse_args()
    if not (options.meshes or options.scans):
        parser.error("expected --meshes, --scans or both")
    scans = list(read_pairs(options.scans)) if options.scans else []
    with Completer(options.model) as completer:
        if options.meshes:
            _, validation = create_simulated_datasets(
                options.meshes, ViewSettings(), input_points=1, sample_count=0, seed=0
            )
            for title, conditions in CONDITIONS.items():
                pairs, _ = simulate_pairs(replace(validation, conditions=conditions), options.views)
                report_pairs(completer, title, pairs, options.stability_views)
            report_scenes(completer, *simulate_pairs(replace(validation, scene_share=1.0), options.views))
        for title, has_up in (("Scans with up", True), ("Scans without up", False)):
            if pairs := [pair for pair in scans if (pair.up is not None) == has_up]:
                report_pairs(completer, title, pairs, options.stability_views)
        if scans:
            print(f"All {len(scans)} scans, pooled")
            report_confidence(scans, complete_pairs(completer, scans))


if __name__ == "__main__":
    main()
