"""The logic of the mask node: pairing messages by stamp, and labelling depth images. Needs no ROS."""
