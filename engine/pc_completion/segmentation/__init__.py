"""Geometric object segmentation: support planes, walls, and clustering split at concave edges."""

from pc_completion.segmentation.pipeline import MAX_POINT_COUNT, segment_objects

__all__ = ["MAX_POINT_COUNT", "segment_objects"]
