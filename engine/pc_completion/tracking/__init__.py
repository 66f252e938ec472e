"""Tracks objects over time, and fuses their views."""

from pc_completion.tracking.track import Track
from pc_completion.tracking.tracker import Tracker
from pc_completion.tracking.views import View

__all__ = ["Track", "Tracker", "View"]
