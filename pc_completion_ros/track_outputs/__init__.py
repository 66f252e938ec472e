"""The outputs that mirror the set of live tracks: RViz markers and MoveIt's planning scene."""
