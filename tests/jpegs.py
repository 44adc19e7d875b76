"""JPEGs as Pillow and OpenCV write them, and seeded damage to them."""

import itertools
import re

import cv2
import numpy as np
import PIL.Image

from tests.pictures import encoded, noise

SAMPLINGS = ("411", "420", "422", "440", "444")
_SEGMENTS = (
    b"\xff\xfe\0\4hi",
    b"\xff\xe0\0\x10JFIF\0\2\1\0\0\1\0\1\0\0",
    b"\xff\xe2\0\x12ICC_PROFILE\0\2\1xx",
    b"\xff\xe2\0\x08MPF\0MM",
    b"\xff\xdd\0\4\0\1",
    b"\xff\xdc\0\4\0\x10",
    b"\xff\xd0",
    b"\xff\xd8",
    b"\xff",
    *(b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + bytes([transform]) for transform in range(4)),
)


def scene(height, width, grain=12):
    """Smooth colours, a hard edge, and grain."""
    smooth = PIL.Image.fromarray(noise(4, 5)).resize((width, height), PIL.Image.Resampling.BICUBIC)
    pixels = np.asarray(smooth) + np.random.default_rng(0).normal(0, grain, (height, width, 1))
    pixels[: height // 3, : width // 3] = 250
    return pixels.clip(0, 255).astype(np.uint8)


def by_opencv(pixels, sampling="420", quality=90, interval=0, optimize=False):
    settings = {
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}"),
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_RST_INTERVAL: interval,
        cv2.IMWRITE_JPEG_OPTIMIZE: int(optimize),
    }
    flat = list(itertools.chain(*settings.items()))
    return cv2.imencode(".jpg", np.ascontiguousarray(pixels[..., ::-1]), flat)[1].tobytes()


def ordinary():
    images = [scene(1, 1), scene(16, 16, 0), scene(37, 53), noise(24, 41), scene(90, 70)]
    for pixels, quality, optimize in itertools.product(images, (5, 75, 100), (False, True)):
        own = {"quality": quality, "optimize": optimize}
        yield encoded(pixels, "JPEG", **own, comment="hi", icc_profile=bytes(200))
        yield encoded(pixels, "JPEG", **own, subsampling=0, restart_marker_rows=1)
        yield encoded(pixels[..., 0], "JPEG", **own)
        yield encoded(pixels[..., 0], "JPEG", **own, subsampling=2, restart_marker_blocks=3)
        for sampling, interval in zip(SAMPLINGS, (0, 1, 0, 5, 0), strict=True):
            yield by_opencv(pixels, sampling, interval=interval, **own)


def mutated(file, rng):
    """With one or two changes to its header, its scan or its markers."""
    data, scan = bytearray(file), file.rindex(b"\xff\xda")
    frame = file.rindex(b"\xff\xc0", 0, scan)
    markers = [found.start() for found in re.finditer(rb"\xff[\xc0-\xfe]", file)]
    for _ in range(rng.choice([1, 1, 2])):
        marker = rng.choice(markers)
        at = rng.choice(
            [
                rng.randrange(scan),
                rng.randrange(scan, len(file)),
                frame + rng.randrange(19),
                scan + rng.randrange(14),
                marker + rng.randrange(6),
                len(file) - rng.randrange(1, 6),
            ]
        )
        match rng.randrange(8):
            case 0 | 1:
                data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
            case 2:
                data[at : at + 1] = [rng.choice([0, 1, 2, 0x11, 0x12, 0x21, 0x22, 0x41, 0xFF])]
            case 3:
                data[at : at + 1] = rng.randbytes(1)
            case 4:
                data[at:at] = rng.choice([b"\0", b"\xff", b"\xff\0", rng.randbytes(9)])
            case 5:
                del data[at : at + rng.choice([1, 2, 30])]
            case 6:
                data[at:] = rng.choice([b"", b"\xff\xd9"])
            case 7:
                data[marker:marker] = rng.choice(_SEGMENTS)
    return bytes(data)
