"""The training loop, its tasks and its run directory."""
