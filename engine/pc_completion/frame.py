"""The model frame: the normalised frame in which a network receives an object."""

from pc_completion.preprocessing.normalisation import compute_model_input as model_input

__all__ = ["model_input"]
