"""Image generation and editing."""

import re
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

import openvino_genai as genai
from PIL import ImageOps

from ovship.engine.adapters import Adapters
from ovship.engine.jobs import ImageJob
from ovship.engine.pictures import encode_picture, open_picture, to_tensor
from ovship.engine.placement import Placement
from ovship.engine.single import Report, SingleJobEngine, Work
from ovship.errors import InputError, root_cause
from ovship.files import read_json
from ovship.graph.reader import TOKENIZER_XML
from ovship.repository.models import ServedModel

_OVMS_DEFAULTS: dict[str, Any] = {
    "max_resolution": "4096x4096",
    "max_num_images_per_prompt": 10,
    "default_num_inference_steps": 50,
    "max_num_inference_steps": 100,
}


def _sizes(text: str) -> list[tuple[int, int]]:
    """`WIDTHxHEIGHT`, or several with spaces between."""
    matches = [re.fullmatch(r"(\d{1,5})x(\d{1,5})", item) for item in text.split()]
    if not all(matches):
        raise InputError(f"the graph's resolution {text!r} is not WIDTHxHEIGHT")
    return [(int(match[1]), int(match[2])) for match in matches if match]


def _last_text_encoder(folder: Path) -> tuple[Any, int | None]:
    """Its tokenizer, and its limit if it is a CLIP. Where a pipeline has several, the last reads the most."""
    for suffix in ("_3", "_2", ""):
        if (folder / f"tokenizer{suffix}" / TOKENIZER_XML).is_file():
            config = read_json(folder / f"text_encoder{suffix}" / "config.json")
            is_clip = str(config.get("model_type")).startswith("clip")
            return genai.Tokenizer(folder / f"tokenizer{suffix}"), config.get(
                "max_position_embeddings", 77
            ) if is_clip else None
    return None, None


class DiffusionEngine(SingleJobEngine):
    def __init__(self, model: ServedModel, placement: Placement) -> None:
        super().__init__()
        self.name = model.name
        self._options: dict[str, Any] = _OVMS_DEFAULTS | dict(model.graph.options)
        self._adapters = Adapters(self._options, placement.device)
        self._largest = _sizes(self._options["max_resolution"] or "4096x4096")[0]
        self._allowed = _sizes(self._options.get("resolution", ""))
        self._default = next(iter(_sizes(self._options.get("default_resolution", "")) or self._allowed), None)
        # The others share this one's compiled models. An inpainting pipeline made from another crashes.
        self._edits = (model.folder / "vae_encoder").is_dir()
        self._base = (genai.InpaintingPipeline if self._edits else genai.Text2ImagePipeline)(model.folder)
        self._tokenizer, self._clip_tokens = _last_text_encoder(model.folder)
        self._fixed: dict[str, Any] = {}
        if len(self._allowed) == 1:
            self._fix_shapes(*self._allowed[0])
        self._base.compile(placement.device, **placement.settings, **self._adapters.compile_settings())

    def _fix_shapes(self, width: int, height: int) -> None:
        count = self._options.get("num_images_per_prompt", 1)
        guidance = self._options.get("guidance_scale", self._base.get_generation_config().guidance_scale)
        self._base.reshape(count, height, width, guidance)
        self._fixed = {"num_images_per_prompt": count, "guidance_scale": guidance}

    @cached_property
    def _from_text(self) -> Any:
        return genai.Text2ImagePipeline(self._base) if self._edits else self._base

    @cached_property
    def _from_image(self) -> Any:
        return genai.Image2ImagePipeline(self._base)

    def _settings(self, job: ImageJob, size: tuple[int, int] | None) -> dict[str, Any]:
        defaults = {
            "num_inference_steps": self._options["default_num_inference_steps"],
            "rng_seed": secrets.randbits(32),
        }
        settings = defaults | self._fixed | dict(job.settings)
        for name in ("num_images_per_prompt", "num_inference_steps"):
            if settings.get(name, 1) > (limit := self._options[f"max_{name}"]):
                raise InputError(f"{name} is {settings[name]}, and the graph's limit is {limit}")
        for name, value in self._fixed.items():
            if abs(settings[name] - value) > 1e-6:
                raise InputError(f"{name} is {settings[name]}, and the graph fixes it at {value:g}")
        if size is None:
            return settings
        shown = "{}x{}".format(*size)
        if size[0] > self._largest[0] or size[1] > self._largest[1]:
            raise InputError(f"the size is {shown}, and the graph's limit is {self._options['max_resolution']}")
        if self._allowed and size not in self._allowed:
            raise InputError(f"the size is {shown}, and the graph allows {self._options['resolution']}")
        return settings | {"width": size[0], "height": size[1]}

    def _require_short(self, prompt: str, settings: dict[str, Any]) -> None:
        """The pipelines cut a prompt without a word."""
        if self._tokenizer is None:
            return
        default = self._base.get_generation_config().max_sequence_length
        limit = self._clip_tokens or settings.get("max_sequence_length", default)
        texts = {"prompt": prompt} | {name: value for name, value in settings.items() if isinstance(value, str)}
        for name, text in texts.items():
            if (tokens := int(self._tokenizer.encode(text).attention_mask.data.sum())) > limit > 0:
                raise InputError(f"{name} has {tokens} tokens, and {self.name} takes {limit}")

    def _pipeline_for(self, job: ImageJob) -> Any:
        if job.image is not None and not self._edits:
            raise InputError(f"{self.name} has no VAE encoder, so it cannot edit images")
        try:
            return self._from_text if job.image is None else self._from_image if job.mask is None else self._base
        except RuntimeError as error:
            raise InputError(f"{self.name} needs an image and a mask: {root_cause(str(error))}") from None

    def _prepare(self, job: ImageJob) -> Work:
        pipeline, inputs, size = self._pipeline_for(job), [], job.size or self._default
        if job.image is not None:
            image = open_picture(job.image)
            inputs, size = [to_tensor(image)], size or image.size
            if job.mask is not None:
                mask = open_picture(job.mask)
                if mask.size != image.size:
                    raise InputError("the mask must have the size of the image")
                # OpenAI's masks are transparent where the image is to change; the runtime's are white.
                inputs.append(to_tensor(ImageOps.invert(mask.getchannel("A")) if mask.mode == "RGBA" else mask))
        settings = self._settings(job, size) | self._adapters.request_settings(job.model, job.lora_alphas)
        self._require_short(job.prompt, settings)

        def work(report: Report) -> list[bytes]:
            try:
                images = pipeline.generate(job.prompt, *inputs, callback=lambda *_: report(""), **settings)
            except RuntimeError as error:
                # Each family checks its own sizes and settings, and only here.
                raise InputError(f"{self.name} refused the request: {root_cause(str(error))}") from None
            return [encode_picture(pixels, job.image_format) for pixels in images.data] if images.size else []

        return work
