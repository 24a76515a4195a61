from dataclasses import asdict

from ovship import api
from ovship.cli.options import Push, Source, Tag
from ovship.cli.output import Output
from ovship.cli.plan import plan
from ovship.cli.summaries import image_line, model_lines


def build(
    out: Output,
    source: Source,
    tag: Tag,
    options: api.ExportOptions,
    image: api.ImageOptions,
    store: api.StoreOptions,
    push: Push = False,
) -> None:
    """Export, check and pack one model as a modelcar image."""
    result = api.build(source, tag, options, image, store=store, push=push)
    out.result(
        {**asdict(result.image), "model": result.report.model_dump()},
        image_line("Built", result.image),
        *model_lines(result.report),
    )


COMMANDS = (build, plan)
