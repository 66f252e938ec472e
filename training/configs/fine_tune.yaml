# A short run on a directory of the user's meshes. Use it with --start-from default.
extends: default
data: {variants: 0, procedural_shapes: 0, procedural_share: 0.0, emphasis: {}, validation_views: 96}
steps: 600
batch_size: 16
learning_rate: 3.0e-4
warmup_steps: 20
decay_share: 0.8
validate_every: 100
