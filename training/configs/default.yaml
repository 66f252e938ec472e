# The default model, on simulated scenes and views of meshes. A CPU completes it in several hours.
architecture: patch-transformer
network: {scene_input: true, occupancy_output: true}
data:
  variants: 1
  procedural_shapes: 1500
  procedural_share: 0.3
  pixels_across: [55, 160]
  cut_off_share: 0.12
  coarse_share: 0.5
  scene_share: 0.62
  unknown_scene_share: 0.12
  fused_share: 0.1
  unknown_up_share: 0.2
  unknown_sensor_share: 0.1
  # People, vehicles and furniture are rarer among the meshes than in front of a robot.
  emphasis:
    {gso: 1.4, thingi10k: 0.5, abo: 1.5, rocketbox: 1.5, sh3d_reallusion: 2.0, vehicle: 1.8, furniture: 1.7,
     basemesh: 0.8, kenney_food: 0.6}
steps: 15000
batch_size: 32
learning_rate: 2.5e-3
weight_decay: 0.05
warmup_steps: 200
decay_share: 0.8
precision: bf16-mixed
validate_every: 500
