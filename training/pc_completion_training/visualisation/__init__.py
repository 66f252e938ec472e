"""Point-cloud figures for training and evaluation."""
