"""The layout of the `scene` input: a depth image around the object, cut into one token per patch."""

SCENE = "scene"
IMAGE_SIZE = 24
PATCH_SIZE = 4
TOKEN_COUNT = (IMAGE_SIZE // PATCH_SIZE) ** 2
# Per pixel: the scene's validity, depth and height, then the object's validity and depth.
CHANNEL_COUNT = 5
# Per token: its pixels, then the support plane's validity and height.
FEATURE_COUNT = PATCH_SIZE**2 * CHANNEL_COUNT + 2
# A token is its position in the model frame, then its features.
SCENE_SHAPE = (TOKEN_COUNT, 3 + FEATURE_COUNT)
