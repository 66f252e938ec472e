"""The occupancy field: each seed has half-spaces, and a query blends those of its nearest seeds.

It is evaluated after the network, on a grid that depends on the result, so it is not a TensorRT plugin.
"""
