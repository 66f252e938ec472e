"""Five points, and builders of small files that hold them."""

import numpy as np

POINTS = np.array(
    [
        [0.125, -0.25, 1.5],
        [0.375, 0.5, 1.625],
        [-0.75, 0.0625, 1.75],
        [0.5, -0.125, 1.875],
        [-0.375, 0.25, 2.0],
    ]
)
UTM = POINTS + np.array([500_000, 4_649_776, 100])
BINARY = POINTS.astype("<f4").tobytes()


def format_rows(template="{x} {y} {z}\n", points=POINTS):
    return "".join(template.format(i=i, x=x, y=y, z=z) for i, (x, y, z) in enumerate(points))


def create_pcd(body, data="binary", point_count=5, **overrides):
    header = {"VERSION": "0.7", "FIELDS": "x y z", "SIZE": "4 4 4", "TYPE": "F F F", "COUNT": "1 1 1"}
    header |= {"WIDTH": point_count, "HEIGHT": 1, "POINTS": point_count, **overrides, "DATA": data}
    text = "".join(f"{key} {value}\n" for key, value in header.items() if value is not None)
    return f"# .PCD\n{text}".encode() + encode_content(body)


def create_ply(body, encoding="binary_little_endian", point_count=5, ply_type="float", before="", after=""):
    vertex = f"element vertex {point_count}\n" + "".join(f"property {ply_type} {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\n{before}{vertex}{after}end_header\n".encode() + encode_content(body)


def encode_content(content):
    return content.encode() if isinstance(content, str) else content
