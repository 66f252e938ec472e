/**/pc_completion:
  ros__parameters:
    # Configure and activate without a lifecycle manager.
    autostart: true
    # Build and cache the engine and kernels, then exit.
    build_only: false
    # The name of a shipped model, or a model file.
    model: "default"
    # The inference backend. (auto, tensorrt, cuda, cpu)
    backend: "auto"
    # The precision of the GPU backends. (float16, float32)
    precision: "float16"
    # The maximum batch size, in objects. (1 to 256)
    max_batch: 32
    # The field that holds instance labels. Empty: detected by name. none: labels are ignored.
    label_field: ""
    # The meaning of label 0. auto: background in an organised cloud without label -1, else an object. (auto, background, object)
    label_zero: "auto"
    # The frame whose origin is the sensor. Empty: detected by name.
    sensor_frame: ""
    # A frame whose z axis is up. Empty: detected by name.
    gravity_frame: ""
    # The frame in which static objects do not move. Empty: detected from the TF tree.
    fixed_frame: ""
    # Seconds after a cloud's arrival to wait for its transforms and scene. (0.0 to 60.0)
    tf_timeout: 0.2
    # Seconds a frame may stay queued once a later frame has arrived. (0.01 to 3600.0)
    max_wait: 1.0
    # The queue's capacity in messages. (1 to 100000)
    max_queued_messages: 1024
    # The capacity of the queue, and of the scene cache. One message always fits. (1 to 65536)
    max_queued_megabytes: 256
    # A cloud with more points is refused. (1 to 1000000000)
    max_points: 10000000
    # A cloud with more objects is refused. (1 to 100000)
    max_objects: 1000
    # Seconds after which a missing track ends, if it is moving or there is no scene or fixed frame. (0.0 to 3600.0)
    object_timeout: 1.0
    # Beyond this many tracks, the longest unseen end. Visible ones never do. (1 to 100000)
    max_tracks: 256
    # Complete each object from its earlier views too.
    fusion: true
    # The geometry of MoveIt's collision objects. (mesh, box)
    collision_shape: "mesh"
    # Seconds between diagnostics. (0.01 to 60.0)
    diagnostics_period: 1.0
    # Seconds without input before the diagnostics warn. (0.1 to 86400.0)
    silence_timeout: 5.0
    # Seconds from input to output above which the diagnostics warn. (0.001 to 3600.0)
    latency_limit: 1.0
    # Seconds of continuous excess latency before that becomes an error. (0.1 to 86400.0)
    slowness_timeout: 10.0
/**/pc_completion_masks:
  ros__parameters:
    # Metres per step of a 16-bit depth image. (1e-06 to 1.0)
    depth_unit: 0.001
    # The unit of a float depth image. With auto, metres unless nearly all values exceed 60. (auto, metres, depth_unit)
    float_depth: "auto"
    # Whether to apply CameraInfo's distortion. With auto, unless the depth topic is named rectified. (auto, undistort, ignore)
    distortion: "auto"
    # Seconds of depth and colour images to buffer for late masks and detections. (0.0 to 60.0)
    max_mask_delay: 3.0
    # The maximum difference between the stamps of paired messages, in seconds. (0.0 to 10.0)
    max_stamp_difference: 0.02
    # Seconds that a frame may wait before the node skips to the latest one. (0.0 to 3600.0)
    max_wait: 0.5
    # Reject a mask in another frame than the depth image's, since their pixels would not align.
    require_same_frame: true
/**/pc_completion_segmenter:
  ros__parameters:
    # As for the completion node.
    sensor_frame: ""
    # As for the completion node.
    gravity_frame: ""
    # As for the completion node. (0.0 to 60.0)
    tf_timeout: 0.2
    # As for the completion node. (1 to 1000000000)
    max_points: 10000000
