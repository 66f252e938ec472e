"""Checks a new view of an object against its model."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pc_completion.tracking.fusion import FREE_SPACE_MARGIN, ObjectModel
from pc_completion.tracking.registration import RegistrationPair, is_better_fit, register_points
from pc_completion.tracking.rigid import IDENTITY, RigidTransform
from pc_completion.tracking.samples import Samples
from pc_completion.tracking.views import ValidView
from pc_completion.tracking.visibility import Visibility

# A view is redundant below all of these: the displacement in tolerances, the fraction of its points that are
# new, and the fraction of the stored surface that it sees through.
MAX_REDUNDANT_DISPLACEMENT = 0.3
MAX_REDUNDANT_NEW_FRACTION = 0.04
MAX_REDUNDANT_FREE_FRACTION = 0.01
# The object has changed if more than this fraction of one view is in the other's free space.
MAX_FREE_FRACTION = 0.15
# Noise and mask bleed alone can put this fraction of a stored surface in free space.
MAX_NOISE_FREE_FRACTION = 0.06
# A view confirms a surface in place if this fraction of it lies on the surface, and at most this fraction
# lies in space that was free.
MIN_CONFIRMING_OVERLAP = 0.05
MAX_CONFIRMING_INTRUSION = 0.3
# An object is mostly occluded if the view has a return at less than this fraction of its surface.
MAX_OCCLUDED_VISIBILITY = 0.2
# Without a scene, it has also changed if each view has more than this fraction that the other lacks.
MAX_UNEXPLAINED_FRACTION = 0.08
# The same holds if it has moved and the view lacks this fraction of it.
MAX_MOVED_LOST_FRACTION = 0.25
# The fraction of either view that must lie on the other, unless the completed shape supports the match.
MIN_OVERLAP = 0.5
# In diagonals: the distance at which a point supports the completed shape, and the registration's range.
SHAPE_TOLERANCE = 0.08
SEARCH_RADIUS = 0.1
# A position is vacated if this fraction of the surface is free, and that many times more than is occupied.
MIN_VACATED_FRACTION = 0.15
MIN_FREE_TO_OCCUPIED_RATIO = 2.0
# The fraction of the largest pose error that is allowed for in that test.
LIKELY_POSE_ERROR_FRACTION = 0.4
# The fraction of a surface that must be inside another object's bounding box to be enclosed by it.
MIN_ENCLOSED_FRACTION = 0.8


class Verdict(Enum):
    """What a view means for a model."""

    REDUNDANT = auto()
    CONSISTENT = auto()
    CHANGED = auto()


class Comparison(NamedTuple):
    """A verdict, and the motion that takes the model to the view."""

    verdict: Verdict
    motion: RigidTransform


def _compute_fraction(mask: np.ndarray) -> float:
    """`mask.mean()` takes several times as long."""
    return int(np.count_nonzero(mask)) / max(len(mask), 1)


def compute_free_fraction(points: np.ndarray, visibility: Visibility | None, tolerance: float) -> float:
    """Return the fraction of the (n, 3) `points` that `visibility` sees through, given `tolerance`."""
    if visibility is None:
        return 0.0
    return _compute_fraction(visibility.compute_clearances(points) > FREE_SPACE_MARGIN * tolerance)


def compute_intrusion(model: ObjectModel, points: np.ndarray, tolerance: float) -> float:
    """Return the largest fraction of the (n, 3) `points` that one of the model's keyframes saw through."""
    return max(
        (compute_free_fraction(points, keyframe, tolerance) for keyframe in model.store.keyframes),
        default=0.0,
    )


def compute_coverage(model: ObjectModel, samples: Samples, tolerance: float) -> float:
    """Return the fraction of the model's latest input that `samples` contain again."""
    sample_spacing = np.sqrt(samples.extents.prod() / len(samples.points))
    return float(
        np.mean(samples.compute_distances(model.last_input.points) < tolerance + 1.5 * sample_spacing)
    )


def is_vacated(model: ObjectModel, view: ValidView, *, allow_pose_error: bool = True) -> bool:
    """Decide whether a view sees through a model's position.

    Args:
        model: The model.
        view: The view.
        allow_pose_error: Whether the position must be free under any plausible error in the view's pose.

    Returns:
        True if a substantial part of the surface is free, and much less of it is occupied.
    """
    if view.visibility is None:
        return False
    surface, margin = model.surface, FREE_SPACE_MARGIN * view.compute_tolerance(model.surface)
    clearances = view.visibility.compute_clearances(surface.points)
    occupied_fraction = np.mean(np.abs(clearances) < margin / 2)
    min_free_fraction = max(MIN_VACATED_FRACTION, MIN_FREE_TO_OCCUPIED_RATIO * occupied_fraction)
    if np.mean(clearances > margin) < min_free_fraction:
        return False
    pose_error = LIKELY_POSE_ERROR_FRACTION * view.compute_max_pose_error(surface, model.sensor)
    if not (allow_pose_error and pose_error) or view.is_pose_verified:
        return True
    dilated = view.visibility.dilate(pose_error / view.compute_range(surface))
    return bool(np.mean(dilated.compute_clearances(surface.points) > margin) >= min_free_fraction)


def is_enclosed(model: ObjectModel, container: ObjectModel) -> bool:
    """Return whether the surface of `model` lies inside the bounding box of `container`."""
    low, high = container.shape.aabb
    if not ((low <= model.surface.centre) & (model.surface.centre <= high)).all():
        return False
    box = container.completion.box
    assert box
    is_inside = (np.abs((model.surface.points - box.centre) @ box.rotation) <= box.size / 2).all(axis=1)
    return bool(is_inside.mean() >= MIN_ENCLOSED_FRACTION)


def _compute_new_mask(
    model: ObjectModel, points: np.ndarray, view: ValidView, tolerance: float
) -> np.ndarray:
    is_new = ~model.surface.find_correspondences(points, view.sensor).compute_inlier_mask(tolerance)
    if np.count_nonzero(is_new) >= MAX_REDUNDANT_NEW_FRACTION * len(points):
        # Mask bleed is not in the store, but is not new either if a recent input had it.
        is_new[is_new] = model.recent_inputs.compute_distances(points[is_new]) > 1.5 * tolerance
    return is_new


class _Fit(NamedTuple):
    """How well a detection agrees with a model under one transform.

    Attributes:
        to_model: The transform of the detection.
        aligned: The transformed detection.
        visibility: The transformed view, or None.
        new_fraction: The fraction of the detection that is not on the model's surface.
        free_fraction: The fraction of that surface that the view sees through.
        occupied_fraction: The fraction of it at which the view has a return.
        intrusion: The fraction of the detection that is new, and that an earlier view saw through.
    """

    to_model: RigidTransform
    aligned: Samples
    visibility: Visibility | None
    new_fraction: float
    free_fraction: float
    occupied_fraction: float
    intrusion: float


def _evaluate_fit(model: ObjectModel, samples: Samples, view: ValidView, to_model: RigidTransform) -> _Fit:
    tolerance = view.compute_tolerance(model.surface)
    aligned = samples if to_model is IDENTITY else Samples(to_model.apply(samples.points))
    visibility = view.visibility and view.visibility.transform(to_model)
    is_new = _compute_new_mask(model, aligned.points, view, tolerance)
    new_fraction = _compute_fraction(is_new)
    intrusion = 0.0
    if new_fraction >= MAX_REDUNDANT_NEW_FRACTION:
        intrusion = new_fraction * compute_intrusion(model, aligned.points[is_new], tolerance)
    free_fraction = occupied_fraction = 0.0
    if visibility:
        clearances = visibility.compute_clearances(model.surface.points) / (FREE_SPACE_MARGIN * tolerance)
        free_fraction, occupied_fraction = (
            _compute_fraction(clearances > 1),
            _compute_fraction(np.abs(clearances) <= 1),
        )
    return _Fit(to_model, aligned, visibility, new_fraction, free_fraction, occupied_fraction, intrusion)


def _compute_lost_fraction(model: ObjectModel, fit: _Fit, tolerance: float) -> float:
    """Return the fraction of the model that a view without a scene lacks."""
    if fit.visibility:
        # Every point of an unoccluded object projects into its silhouette, from any viewpoint.
        return float(np.isinf(fit.visibility.compute_clearances(model.surface.points)).mean())
    return 1 - compute_coverage(model, fit.aligned, tolerance)


def _has_silhouette_moved(model: ObjectModel, fit: _Fit, tolerance: float) -> bool:
    """Return whether the object has both lost and gained a part. Occlusion alone does only one of the two."""
    gained_fraction = fit.new_fraction
    if fit.visibility and model.store.keyframes:
        clearances = model.store.keyframes[-1].compute_clearances(fit.aligned.points)
        gained_fraction = min(gained_fraction, float(np.isinf(clearances).mean()))
    return min(gained_fraction, _compute_lost_fraction(model, fit, tolerance)) > MAX_UNEXPLAINED_FRACTION


def _is_consistent(model: ObjectModel, fit: _Fit, view: ValidView) -> bool:
    tolerance, overlap = view.compute_tolerance(model.surface), 1 - fit.new_fraction
    if fit.free_fraction > min(MAX_FREE_FRACTION, max(fit.occupied_fraction, MAX_NOISE_FREE_FRACTION / 2)):
        return False
    # An intrusion is mask bleed or an addition if the known surface is still in place.
    is_confirmed = (
        overlap >= MIN_CONFIRMING_OVERLAP
        and fit.free_fraction < MAX_NOISE_FREE_FRACTION
        and fit.intrusion < MAX_CONFIRMING_INTRUSION
    )
    if fit.intrusion > MAX_FREE_FRACTION and not is_confirmed:
        return False
    if view.scene is None or fit.visibility is None:
        if _has_silhouette_moved(model, fit, tolerance):
            return False
    elif view.fixed_frame and is_confirmed:
        return True
    return (
        overlap >= MIN_OVERLAP
        or compute_coverage(model, fit.aligned, tolerance) >= MIN_OVERLAP
        or (
            view.fixed_frame
            and fit.visibility is not None
            and compute_shape_overlap(model, fit.aligned) >= MIN_OVERLAP
        )
    )


def _has_new_free_space(model: ObjectModel, fit: _Fit, tolerance: float) -> bool:
    """Return whether a view sees through more of the model than the view that it was last fused with."""
    if fit.free_fraction < MAX_REDUNDANT_FREE_FRACTION or not model.store.keyframes:
        return fit.free_fraction >= MAX_REDUNDANT_FREE_FRACTION
    # Some points on a silhouette appear free even in the view that measured them.
    baseline = compute_free_fraction(model.surface.points, model.store.keyframes[-1], tolerance)
    return fit.free_fraction - baseline >= MAX_REDUNDANT_FREE_FRACTION


def _is_motion_supported(fit: _Fit, registered_fit: _Fit, view: ValidView) -> bool:
    """Return whether a view justifies moving a model from the pose of `fit` to that of `registered_fit`."""
    if registered_fit.free_fraction > max(fit.free_fraction, MAX_NOISE_FREE_FRACTION):
        return False
    # With a mostly occluded object, ICP fits its hidden surface to the mask bleed on the occluder.
    is_pose_plausible = view.can_observe_free_space and fit.free_fraction < MAX_NOISE_FREE_FRACTION
    return not (
        is_pose_plausible
        and registered_fit.occupied_fraction < min(registered_fit.new_fraction, MAX_OCCLUDED_VISIBILITY)
    )


def compare_view(
    model: ObjectModel, samples: Samples, view: ValidView, expected_motion: RigidTransform = IDENTITY
) -> Comparison:
    """Register a detection to a model, and decide whether they show the same rigid object.

    Args:
        model: The model.
        samples: The detection, in the tracker's frame.
        view: The detection's view.
        expected_motion: The motion of every static model that the view's pose correction implies.

    Returns:
        The verdict, and the motion that takes the model to the detection.
    """
    surface, tolerance = model.surface, view.compute_tolerance(model.surface)
    search_radius = max(SEARCH_RADIUS * surface.diagonal, view.compute_max_pose_error(surface, model.sensor))
    pair, expected = RegistrationPair(samples.points, surface), expected_motion.invert()
    fit = _evaluate_fit(model, samples, view, expected)
    registered = register_points([pair], view.sensor, search_radius, tolerance, expected)
    step = registered is not expected and (registered @ expected_motion).compute_displacement(samples.points)
    if step > MAX_REDUNDANT_DISPLACEMENT * tolerance and is_better_fit(
        pair, view.sensor, registered, expected, tolerance
    ):
        registered_fit = _evaluate_fit(model, samples, view, registered)
        if _is_motion_supported(fit, registered_fit, view):
            if max(registered_fit.free_fraction, registered_fit.intrusion) > MAX_NOISE_FREE_FRACTION or (
                view.scene is None
                and _compute_lost_fraction(model, registered_fit, tolerance) > MAX_MOVED_LOST_FRACTION
            ):
                # Fusing a moved object needs a fit that leaves no doubt.
                return Comparison(Verdict.CHANGED, registered.invert())
            fit = registered_fit
    displacement = fit.to_model.compute_displacement(samples.points)
    if (
        displacement < MAX_REDUNDANT_DISPLACEMENT * tolerance
        and fit.new_fraction < MAX_REDUNDANT_NEW_FRACTION
        and not _has_new_free_space(model, fit, tolerance)
    ):
        return Comparison(Verdict.REDUNDANT, IDENTITY)
    is_consistent = displacement <= search_radius and _is_consistent(model, fit, view)
    return Comparison(Verdict.CONSISTENT if is_consistent else Verdict.CHANGED, fit.to_model.invert())


def compute_shape_overlap(model: ObjectModel, samples: Samples) -> float:
    """Return the fraction of `samples` that lie near the model's completed shape, such as on its far side."""
    return float(
        np.mean(model.shape.compute_distances(samples.points) < SHAPE_TOLERANCE * model.shape.diagonal)
    )
