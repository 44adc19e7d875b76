"""OpenCV's codecs, which alone keep 16 bits of colour, in our order of channels."""

import numpy as np

from shardwright.schemas.arrays import Array


def decode(data: bytes) -> Array | None:
    import cv2

    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None
    return None if pixels is None else _swap_red_and_blue(np.atleast_3d(pixels))


def encode_png(pixels: Array) -> bytes:
    import cv2

    return cv2.imencode(".png", _swap_red_and_blue(pixels))[1].tobytes()


def _swap_red_and_blue(pixels: Array) -> Array:
    import cv2

    code = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(pixels.shape[2])
    return pixels if code is None else cv2.cvtColor(pixels, code)
