"""Simulated depth-camera and LiDAR views of meshes, alone and in scenes. It does not import Lightning."""
