"""The stages between the network and the results."""
