<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's shared-memory segment is 512 kB, less than one cloud, so best-effort clouds lose fragments.
  The segment belongs to the sender. In the publisher's environment, set FASTDDS_DEFAULT_PROFILES_FILE
  (FASTRTPS_DEFAULT_PROFILES_FILE on Humble and Jazzy) to this file. It adds 64 MB of /dev/shm to each
  process, and no network transport, so ROS's restrictions to localhost still apply.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_clouds" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
