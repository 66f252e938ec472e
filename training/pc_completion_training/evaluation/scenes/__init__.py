"""Evaluation on cluttered depth frames with ground-truth poses."""
