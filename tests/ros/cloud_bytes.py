"""PointCloud2 messages laid out byte by byte, as drivers and segmenters send them. Needs no ROS."""

from types import SimpleNamespace

import numpy as np

DATATYPE_CODES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8, "i8": 9, "u8": 10}
XYZ = (("x", 0, "f4"), ("y", 4, "f4"), ("z", 8, "f4"))


def sample_visible_side(point_count=600, centre=(0.0, 0.0, 0.8), size=(0.05, 0.08, 0.04), seed=0):
    """Sample (point_count, 3) points on the half of an ellipsoid that faces a camera at the origin."""
    directions = np.random.default_rng(seed).normal(size=(point_count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    directions[:, 2] = -np.abs(directions[:, 2])
    return (directions * size + centre).astype(np.float32)


def create_raw_cloud(
    points, fields=XYZ, *, point_step=None, height=1, row_padding=0, big_endian=False, **columns
):
    """`fields` holds (name, offset, type) or (name, offset, type, count). Unwritten bytes read as NaN."""
    columns = dict(zip("xyz", np.transpose(points), strict=True)) | columns
    point_step = point_step or max(offset + np.dtype(dtype).itemsize for _, offset, dtype, *_ in fields)
    width = len(points) // height
    rows = np.full((len(points), point_step), 0xFF, np.uint8)
    for name, offset, dtype, *count in fields:
        if name in columns and not count:
            values = np.asarray(columns[name]).astype((">" if big_endian else "<") + dtype)
            rows[:, offset : offset + values.itemsize] = values.view(np.uint8).reshape(-1, values.itemsize)
    padded = np.pad(rows.reshape(height, width * point_step), ((0, 0), (0, row_padding)), constant_values=7)
    return SimpleNamespace(
        height=height,
        width=width,
        fields=[
            SimpleNamespace(
                name=name, offset=offset, datatype=DATATYPE_CODES[dtype], count=count[0] if count else 1
            )
            for name, offset, dtype, *count in fields
        ],
        is_bigendian=big_endian,
        point_step=point_step,
        row_step=padded.shape[1],
        data=padded.tobytes(),
        is_dense=True,
    )


def create_labelled_cloud(points, labels, name="label", kind="u4", **options):
    return create_raw_cloud(points, (*XYZ, (name, 12, kind)), **{name: labels}, **options)


def replace_attributes(original, **changes):
    return SimpleNamespace(**vars(original) | changes)


ONE, TWO = sample_visible_side(), sample_visible_side(centre=(0.3, 0.0, 0.9), seed=1)
BOTH = np.concatenate([ONE, TWO])
CLEAN = create_raw_cloud(ONE)
PADDED = create_raw_cloud(ONE, height=20, row_padding=13)
NO_RETURNS = np.tile([[np.nan, 0, 1], [0, np.inf, 1], [1, 1, -np.inf], [0, 0, 0], [-0.0, 0, 0]], (20, 1))


def _repeat_labels(first, second):
    return np.repeat([first, second], len(ONE))


# Layouts that decode to the points of CLEAN.
SAME_AS_CLEAN = {
    "any order, unaligned, mixed types": create_raw_cloud(
        ONE, (("ring", 0, "u1"), ("z", 1, "f4"), ("time", 5, "f8"), ("x", 15, "f4"), ("y", 21, "f4"))
    ),
    "long point_step": create_raw_cloud(ONE, point_step=37),
    "unused fields that repeat, count 0 or 10, and NaN rgb": create_raw_cloud(
        ONE,
        (*XYZ, ("_", 12, "u1", 0), ("_", 12, "u1", 10), ("label", 22, "u1", 10), ("rgb", 32, "f4")),
    ),
    "count never set": replace_attributes(
        CLEAN, fields=[replace_attributes(field, count=0) for field in CLEAN.fields]
    ),
    "organised": create_raw_cloud(ONE, height=20),
    "organised with padded rows": PADDED,
    "last row unpadded": replace_attributes(PADDED, data=PADDED.data[:-13]),
    "big-endian": create_raw_cloud(ONE, big_endian=True),
    "float64": create_raw_cloud(ONE, (("x", 0, "f8"), ("y", 8, "f8"), ("z", 16, "f8"))),
    "no returns, though dense": create_raw_cloud(np.concatenate([NO_RETURNS, ONE])),
    "row_step 0": replace_attributes(create_raw_cloud(ONE, height=20), row_step=0),
    "row_step stale": replace_attributes(CLEAN, row_step=640 * 12 * 480),
}

EMPTY = {
    "no points": create_raw_cloud(ONE[:0]),
    "no points, fields or point_step": replace_attributes(
        CLEAN, width=0, height=0, fields=[], point_step=0, data=b""
    ),
    "only invalid points": create_raw_cloud(NO_RETURNS),
    "only noise": create_labelled_cloud(ONE, np.full(len(ONE), -1), kind="i4"),
}

# (cloud, expected labels of ONE and TWO). None: the points belong to no object.
LABELLED = {
    **{
        f"{name} as {kind}": (create_labelled_cloud(BOTH, _repeat_labels(3, 100), name, kind), (3, 100))
        for name, kind in zip(
            ("label", "instance", "instance_id", "cluster", "cluster_id"),
            ("u4", "u1", "i2", "f4", "f8"),
            strict=True,
        )
    },
    "a large id": (create_labelled_cloud(BOTH, _repeat_labels(7, 2**32 - 2)), (7, 2**32 - 2)),
    "big-endian labels": (
        create_labelled_cloud(BOTH, _repeat_labels(1, 258), kind="u2", big_endian=True),
        (1, 258),
    ),
    "instance beside class": (
        create_raw_cloud(
            BOTH,
            (*XYZ, ("label", 12, "u2"), ("instance", 14, "u2")),
            label=_repeat_labels(9, 9),
            instance=_repeat_labels(1, 2),
        ),
        (1, 2),
    ),
    "negative": (create_labelled_cloud(BOTH, _repeat_labels(4, -1), kind="i4"), (4, None)),
    "negative float": (create_labelled_cloud(BOTH, _repeat_labels(4, -1), kind="f4"), (4, None)),
    "NaN": (create_labelled_cloud(BOTH, _repeat_labels(4, np.nan), kind="f4"), (4, None)),
    "largest u1": (create_labelled_cloud(BOTH, _repeat_labels(4, 255), kind="u1"), (4, None)),
    "largest i2": (create_labelled_cloud(BOTH, _repeat_labels(4, 32767), kind="i2"), (4, None)),
    "largest u4": (create_labelled_cloud(BOTH, _repeat_labels(4, 2**32 - 1)), (4, None)),
    "largest f4": (create_labelled_cloud(BOTH, _repeat_labels(4, np.finfo("f4").max), kind="f4"), (4, None)),
    "zero, organised": (create_labelled_cloud(BOTH, _repeat_labels(0, 5), height=40), (None, 5)),
    "zero, unorganised": (create_labelled_cloud(BOTH, _repeat_labels(0, 5)), (0, 5)),
    "zero, in one column": (create_labelled_cloud(BOTH, _repeat_labels(0, 5), height=len(BOTH)), (0, 5)),
}

# (cloud, expected error pattern).
MALFORMED = {
    "short buffer": (replace_attributes(CLEAN, data=CLEAN.data[:-1]), "too short"),
    "padding that row_step does not declare": (replace_attributes(PADDED, row_step=0), "too long"),
    "no height": (replace_attributes(CLEAN, height=0), "too long"),
    "field beyond point_step": (
        replace_attributes(CLEAN, point_step=10),
        "field z ends at byte 12, beyond point_step",
    ),
    "no xyz": (replace_attributes(CLEAN, fields=CLEAN.fields[:1]), "no field y, z"),
    "unknown datatype": (
        replace_attributes(CLEAN, fields=[replace_attributes(field, datatype=99) for field in CLEAN.fields]),
        "unknown datatype",
    ),
    "billions of points": (replace_attributes(CLEAN, width=2**32 - 1, height=2**32 - 1), "max_points"),
    "a label for every point": (
        create_labelled_cloud(np.tile(ONE, (500, 1)), np.arange(300_000)),
        "max_objects",
    ),
    "fractional labels": (
        create_labelled_cloud(BOTH, _repeat_labels(0.5, 1), kind="f4"),
        "not a whole number",
    ),
    "labels beyond 32 bits": (
        create_labelled_cloud(BOTH, _repeat_labels(1, 2**40), kind="f8"),
        "at most 32 bits",
    ),
}
