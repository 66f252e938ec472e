# The network that estimates the direction to the sensor and up. One core trains it in 15 minutes.
extends: default
architecture: direction-finder
data:
  variants: 0
  procedural_shapes: 700
  coarse_share: 0.0
  scene_share: 0.0
  fused_share: 0.0
  uses_per_view: 8
  validation_views: 1024
  unknown_up_share: 1.0
  unknown_sensor_share: 0.6
steps: 6000
batch_size: 128
learning_rate: 5.0e-3
weight_decay: 0.1
warmup_steps: 30
decay_share: 1.0
precision: 32-true
validate_every: 1500
