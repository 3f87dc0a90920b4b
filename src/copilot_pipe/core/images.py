"""Images at a size that every provider takes. The same image always gives the same bytes."""

from __future__ import annotations

import base64
import hashlib
import io
from collections.abc import Iterable
from dataclasses import replace

from copilot_pipe.core.errors import log
from copilot_pipe.core.messages import Message, split_image

LONGEST_SIDE = 2_000  # Anthropic's limit for requests with many images.
LARGEST_IMAGE = 3_500_000  # The unit is characters of base64. Anthropic takes 5 million.
KEPT_IMAGES = 32
# A chat sends its images with each message, so they are kept under their digests.
SHRUNK_IMAGES: dict[str, str] = {}


class DetailedImage(str):
    """A data URL with OpenAI's `detail`. Being the same text, it leaves a chat's digests alone."""

    __slots__ = ("detail",)
    detail: str


def with_detail(url: str, detail: str) -> str:
    if detail in ("", "auto"):
        return url
    image = DetailedImage(url)
    image.detail = detail
    return image


def detail_of(url: str) -> str:
    return url.detail if isinstance(url, DetailedImage) else ""


def image_details(messages: Iterable[Message]) -> list[str]:
    return [detail_of(url) for message in messages for url in message.images]


def fit_image(url: str) -> str:
    """Slow; call it in a thread. Without Pillow, which the host has, the image stays as it is."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return url
    key = hashlib.sha256(url.encode()).hexdigest()
    if shrunk := SHRUNK_IMAGES.get(key):
        return shrunk
    packed = io.BytesIO()
    try:
        with Image.open(io.BytesIO(base64.b64decode(split_image(url)[1]))) as original:
            if len(url) <= LARGEST_IMAGE and max(original.size) <= LONGEST_SIDE:
                return url
            original.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            image = ImageOps.exif_transpose(original).convert("RGBA")
            flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            flat.convert("RGB").save(packed, "JPEG", quality=80)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        log.debug("An image is left for the provider to judge: %r", error)
        return url
    if len(SHRUNK_IMAGES) >= KEPT_IMAGES:
        SHRUNK_IMAGES.clear()
    shrunk = f"data:image/jpeg;base64,{base64.b64encode(packed.getvalue()).decode()}"
    SHRUNK_IMAGES[key] = shrunk
    return shrunk


def with_fitted_images(message: Message) -> Message:
    images = tuple(with_detail(fit_image(url), detail_of(url)) for url in message.images)
    return message if images == message.images else replace(message, images=images)
