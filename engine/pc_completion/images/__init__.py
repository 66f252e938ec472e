"""Depth images, instance masks and 2D detections, converted to labelled points."""
