"""Estimates the error in a view's sensor pose from the static objects that it shares with the tracks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pc_completion.geometry.subsampling import subsample_rows
from pc_completion.tracking.association import match_by_proximity
from pc_completion.tracking.consistency import MAX_REDUNDANT_DISPLACEMENT
from pc_completion.tracking.lifetime import SourceState
from pc_completion.tracking.registration import RegistrationPair, register_points
from pc_completion.tracking.rigid import IDENTITY, RigidTransform
from pc_completion.tracking.track import TrackState
from pc_completion.tracking.views import ValidView

# One displaced object is more likely to have moved than the sensor's pose is to be wrong.
MIN_OBJECT_COUNT = 2
# The number of points per object.
SAMPLE_COUNT = 192
# The fraction of an object's points that must lie on its surface for it to confirm a correction, and the
# fraction that the correction must add.
MIN_OVERLAP = 0.4
MIN_OVERLAP_GAIN = 0.03
# The tracks' pose is the running mean over at most this many views, so that it follows a drifting odometry.
MAX_AVERAGED_VIEW_COUNT = 8
# After this many views with exact poses, a common displacement is attributed to the objects instead.
MIN_EXACT_POSE_COUNT = 2


class PoseCorrection(NamedTuple):
    """How a view and the static tracks are moved to their weighted mean pose.

    Attributes:
        view_motion: The transform to apply to the view.
        track_motion: The transform that it implies for the static tracks.
        exact_pose_count: The source's new count of views that needed no correction.
        is_verified: Whether several objects agree with the result.
    """

    view_motion: RigidTransform
    track_motion: RigidTransform
    exact_pose_count: int
    is_verified: bool = False


def _compute_overlap(pair: RegistrationPair, transform: RigidTransform, view: ValidView) -> float:
    matches = pair.surface.find_correspondences(transform.apply(pair.points), view.sensor)
    return float(matches.compute_inlier_mask(view.compute_tolerance(pair.surface)).mean())


def estimate_pose_correction(
    view: ValidView, tracks: Mapping[int, TrackState], source: SourceState
) -> PoseCorrection:
    """Register all static objects of a view to their tracks with one rigid transform.

    Args:
        view: The uncorrected view.
        tracks: The live tracks by id.
        source: The state of the view's source, with the sensor and correction of its previous call.

    Returns:
        The correction. It is the identity if the poses agree, or if too few objects confirm an error.
    """
    no_correction = PoseCorrection(IDENTITY, IDENTITY, source.exact_pose_count)
    if view.sensor is None or not view.fixed_frame:
        return no_correction
    if source.sensor is not None and np.array_equal(view.sensor, source.sensor):
        return no_correction._replace(view_motion=source.correction)
    static_tracks = {track_id: track for track_id, track in tracks.items() if not track.motion.is_moving}
    samples = {
        index: detection.samples for index, detection in enumerate(view.detections) if detection.samples
    }
    if min(len(static_tracks), len(samples)) < MIN_OBJECT_COUNT:
        return no_correction
    matches = match_by_proximity(view, samples, static_tracks)
    if len(matches) < MIN_OBJECT_COUNT:
        return no_correction
    models = [tracks[track_id].model for track_id in matches.values()]
    pairs = [
        RegistrationPair(subsample_rows(samples[index].points, SAMPLE_COUNT), model.surface)
        for index, model in zip(matches, models, strict=True)
    ]
    tolerance = float(np.median([view.compute_tolerance(model.surface) for model in models]))
    max_error = max(view.compute_max_pose_error(model.surface, model.sensor) for model in models)
    error = register_points(pairs, view.sensor, max_error, tolerance)
    points = np.concatenate([pair.points for pair in pairs])
    displacement = error.compute_displacement(points)
    after, before = (
        np.array([_compute_overlap(pair, pose, view) for pair in pairs]) for pose in (error, IDENTITY)
    )
    min_count = max(MIN_OBJECT_COUNT, len(pairs) / 2)
    if (
        displacement < MAX_REDUNDANT_DISPLACEMENT * tolerance
        and np.count_nonzero(before >= MIN_OVERLAP) >= min_count
    ):
        exact_pose_count = min(source.exact_pose_count + 1, MAX_AVERAGED_VIEW_COUNT)
        return PoseCorrection(IDENTITY, IDENTITY, exact_pose_count, is_verified=True)
    if (
        displacement > max_error
        or np.count_nonzero(after >= np.maximum(MIN_OVERLAP, before + MIN_OVERLAP_GAIN)) < min_count
    ):
        return no_correction
    if source.exact_pose_count >= MIN_EXACT_POSE_COUNT:
        return no_correction._replace(exact_pose_count=source.exact_pose_count - 1)
    view_count = min(max(model.store.view_count for model in models), MAX_AVERAGED_VIEW_COUNT - 1)
    view_motion = error.interpolate(view_count / (view_count + 1), points.mean(axis=0))
    return PoseCorrection(view_motion, view_motion @ error.invert(), 0, is_verified=True)
