"""Evaluation on the public benchmarks."""
