"""The stages between the input points and the network."""
