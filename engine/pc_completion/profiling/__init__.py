"""Timing, and the inference benchmark."""
