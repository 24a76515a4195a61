"""What several commands say about an export or an image."""

from typing import TYPE_CHECKING

from ovship.progress import human_bytes

if TYPE_CHECKING:
    from ovship.modelcar.store import ImageResult
    from ovship.report import Report


def model_lines(report: "Report") -> list[str]:
    from ovship.sizing.model import GIB
    from ovship.targets.releases import find_release

    sizes = report.sizes
    tokens = sizes.cache_size_gb * GIB // (sizes.kv_bytes_per_token or 1)
    cache = f"{sizes.cache_size_gb} GB, about {tokens:,} tokens" if tokens else "grows with use"
    checks = ", ".join(c.name if c.status == "passed" else f"{c.name} ({c.status})" for c in report.checks)
    image = find_release(report.target).image(gpu=report.device != "CPU")
    return [
        f"  weights   {report.recipe.describe()}, {human_bytes(sizes.weights_bytes)}",
        f"  KV cache  {cache}" if sizes.kv_bytes_per_token else f"  task      {report.task}",
        *([f"  quality   {report.quality.describe()}"] if report.quality else []),
        *(f"  limit     {limit}" for limit in report.limits),
        f"  checks    {checks or 'not run'}",
        f"  servers   {report.target} ({image}) or later, on {report.device}",
    ]


def image_line(verb: str, image: "ImageResult") -> str:
    sizes = human_bytes(image.size)
    if image.uploaded_bytes is not None:
        verb, sizes = "Pushed", f"{sizes}, {human_bytes(image.uploaded_bytes)} uploaded"
    return f"{verb} {image.reference} ({sizes})\n  digest    {image.digest}"
