"""Procedurally generated meshes."""
