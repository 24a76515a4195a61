"""Image generations and edits."""

import base64
import time
from typing import Literal

from pydantic import Field, StrictBytes
from starlette.responses import Response

from ovship.engine.jobs import ImageJob
from ovship.serve import wire
from ovship.serve.exchange import Exchange, json_response

_MAX_PROMPT = 32_000
_RUNTIME_SETTINGS = {
    "prompt_2", "prompt_3", "negative_prompt", "negative_prompt_2", "negative_prompt_3", "num_inference_steps",
    "guidance_scale", "rng_seed", "max_sequence_length", "strength",
}  # fmt: skip


class ImageRequest(wire.ModelRequest):
    prompt: str = Field(min_length=1, max_length=_MAX_PROMPT)
    size: str = Field("auto", pattern=r"^(auto|[1-9][0-9]{0,4}x[1-9][0-9]{0,4})$")
    n: int | None = Field(None, gt=0)
    output_format: Literal["png", "jpeg", "webp"] = "png"
    response_format: Literal["b64_json"] = "b64_json"
    quality: Literal["auto"] = "auto"
    prompt_2: str | None = Field(None, max_length=_MAX_PROMPT)
    prompt_3: str | None = Field(None, max_length=_MAX_PROMPT)
    negative_prompt: str | None = Field(None, max_length=_MAX_PROMPT)
    negative_prompt_2: str | None = Field(None, max_length=_MAX_PROMPT)
    negative_prompt_3: str | None = Field(None, max_length=_MAX_PROMPT)
    num_inference_steps: int | None = Field(None, gt=0)
    guidance_scale: float | None = Field(None, ge=0, le=100)
    rng_seed: int | None = Field(None, ge=0, lt=2**32)
    max_sequence_length: int | None = Field(None, gt=0, le=1024)
    lora_alphas: dict[str, float] = Field(default_factory=dict)
    stream: Literal[False, "false"] = False


class EditRequest(ImageRequest):
    image: StrictBytes
    mask: StrictBytes | None = None
    strength: float | None = Field(None, gt=0, le=1)


async def _draw(exchange: Exchange, asked: ImageRequest, image: bytes | None, mask: bytes | None) -> Response:
    settings = asked.model_dump(include=_RUNTIME_SETTINGS, exclude_none=True)
    if asked.n:
        settings["num_images_per_prompt"] = asked.n
    width, _, height = asked.size.partition("x")
    size = (int(width), int(height)) if height else None
    job = ImageJob(asked.model, asked.prompt, size, settings, asked.output_format, image, mask, asked.lora_alphas)
    files = await exchange.result(asked.model, job)
    data = [{"b64_json": base64.b64encode(file).decode()} for file in files]
    return json_response({"created": int(time.time()), "output_format": asked.output_format, "data": data})


async def generations(exchange: Exchange) -> Response:
    return await _draw(exchange, ImageRequest.from_json(exchange), None, None)


async def edits(exchange: Exchange) -> Response:
    asked = await EditRequest.from_form(exchange)
    return await _draw(exchange, asked, asked.image, asked.mask)
