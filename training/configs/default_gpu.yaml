# The default model with 26 times the samples, for a GPU.
extends: default
data: {variants: 7, uses_per_view: 8, procedural_shapes: 10000}
steps: 24500
batch_size: 512
learning_rate: 3.0e-3
compiled: true
validate_every: 10000
