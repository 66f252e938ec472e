"""Geometric primitives. Unless stated otherwise, clouds are C-contiguous (N, 3) arrays near the origin."""
