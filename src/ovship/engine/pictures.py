"""Image files to the runtime's tensors, and back."""

import io
import warnings
from typing import Any

import numpy as np
import openvino
from PIL import Image, ImageOps

from ovship.errors import InputError

MAX_PIXELS = 64_000_000
# Pillow reads some other formats by running programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def open_picture(data: bytes, pixel_limit: int = MAX_PIXELS) -> Image.Image:
    """Upright, and with its alpha channel if it has one."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > pixel_limit:
            raise InputError(f"a request's images may have {MAX_PIXELS:,} pixels in all")
        return ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")
    except Image.DecompressionBombError:
        raise InputError(f"a request's images may have {MAX_PIXELS:,} pixels in all") from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(f"an image is damaged, or is not one of {', '.join(_FORMATS)}") from None


def to_tensor(image: Image.Image) -> Any:
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return openvino.Tensor(np.array(image.convert("RGB"))[None])


def encode_picture(pixels: Any, image_format: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format)
    return file.getvalue()
