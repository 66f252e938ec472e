"""Transform buffers, and the sensor position, up direction and fixed frame of a cloud."""
