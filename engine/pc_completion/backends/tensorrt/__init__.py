"""The `tensorrt` backend: building, caching and running an engine."""
