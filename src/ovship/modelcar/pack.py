"""A folder as an image, with its content under `/models`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ovship import __version__
from ovship.errors import InputError
from ovship.files import key_of
from ovship.modelcar import modelpack
from ovship.modelcar.annotations import BASE, BASE_DIGEST, PACKING, STOCK_RUNTIME, annotations_for, headlines_of
from ovship.modelcar.bases import Base, resolve_bases
from ovship.modelcar.contents import MODELS_ROOT, list_members, split_layers
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.modelcar.publish import ImageResult, publish, require_fit, require_pushable
from ovship.modelcar.stock_runtime import ROOT_GRAPH, with_root_graph
from ovship.oci.archive import require_archive_path, write_archive
from ovship.oci.documents import (
    CONFIG,
    INDEX,
    MANIFEST,
    MAX_DOCUMENT_BYTES,
    Config,
    Descriptor,
    Index,
    Manifest,
    RootFs,
)
from ovship.oci.image import Image, parse_platforms
from ovship.oci.layer import Member, tar_size
from ovship.oci.layer_writer import Layer, LayerJob
from ovship.oci.layout import Layout
from ovship.oci.parallel import in_parallel
from ovship.oci.reference import Reference
from ovship.oci.signing import Signer
from ovship.oci.sources import LayoutSource
from ovship.sizing.machine import require_disk

if TYPE_CHECKING:
    from ovship.modelcar.engine import Engine

# The user of the official OVMS image. The server can follow the sidecar's link only as the same user.
USER = "5000:5000"
# Where KServe puts a model for a runtime.
_MOUNTED_MODELS = "/mnt/models"
# Tools that add layers to an image, such as olot, need an entry of history for each layer that it has.
_STEP = {"created": "1970-01-01T00:00:00Z", "created_by": "ovship"}


@dataclass(frozen=True)
class PlannedImage:
    """Everything about an image that can be refused before its content exists."""

    reference: Reference
    options: ImageOptions
    store: StoreOptions
    push: bool
    signer: Signer | None
    bases: list[Base] = field(default_factory=list)
    engines: list["Engine"] = field(default_factory=list)
    """One for each base, or none."""

    @classmethod
    def of(cls, text: str, options: ImageOptions, store: StoreOptions, *, push: bool) -> "PlannedImage":
        reference = Reference.parse(text)
        signs = options.sign or options.sign_key is not None
        if reference.digest:
            raise InputError(f"{text} names a digest; a new image takes a tag")
        if options.device and not options.with_engine:
            raise InputError("--device needs --with-engine", hint="A model's own device is set by --target-device.")
        if signs and not push:
            raise InputError("--sign needs --push, since a signature is kept in the registry")
        if push:
            require_pushable(reference)
        if options.archive:
            require_archive_path(options.archive)
        Layout(store.layout).prepare()
        planned = cls(reference, options, store, push, Signer.find(options.sign_key) if signs else None)
        return planned if options.format == "modelpack" else planned._on_bases(options.engine_device or "CPU")

    def _on_bases(self, device: str) -> "PlannedImage":
        platforms = parse_platforms(self.options.platform)
        if self.options.with_engine:
            from ovship.modelcar.engine import ENGINE_BASES, Engine

            bases = resolve_bases(self.options.base or ENGINE_BASES[device], platforms, self.store, self.reference)
            return replace(self, bases=bases, engines=[Engine.on(base) for base in bases])
        bases = resolve_bases(self.options.base, platforms, self.store, self.reference)
        if self.push:
            require_pushable(self.reference, bases[0].name)
        return replace(self, bases=bases)

    @property
    def key(self) -> str:
        """Of everything but the folder that decides the digest."""
        options = self.options
        shape = (options.compression, options.format, options.engine_device, options.annotations)
        return key_of(__version__, shape, [(b.name, b.digest) for b in self.bases], [e.key for e in self.engines])

    def fill(self, folder: Path | None, *, annotations: dict[str, str] | None = None) -> ImageResult:
        """With no folder, the image holds the engine alone."""
        groups, found = self._contents(folder) if folder else ([], {})
        found |= self.options.annotations | (annotations or {}) | {PACKING: self.key}
        options = self.options
        needs_gpu = any("GPU" in model["device"] for model in headlines_of(found))
        if self.engines and needs_gpu and not (options.base or options.device):
            return self._on_bases("GPU")._make(folder, groups, found)
        return self._make(folder, groups, found)

    def _contents(self, folder: Path) -> tuple[list[list[Member]], dict[str, str]]:
        members = list_members(folder, [Layout(self.store.layout).root, *filter(None, [self.options.archive])])
        annotations = annotations_for(folder, members)
        if self.options.format == "modelpack":
            return modelpack.split_files(members), annotations
        members = with_root_graph(folder, members)
        if any(member.name == ROOT_GRAPH for member in members):
            annotations[STOCK_RUNTIME] = "true"
        return split_layers(members), annotations

    def _make(self, folder: Path | None, groups: list[list[Member]], annotations: dict[str, str]) -> ImageResult:
        layout, options = Layout(self.store.layout), self.options
        with layout.in_use(), ExitStack() as stack:
            jobs = [LayerJob(layout, group, options.compression) for group in groups]
            fresh_bytes = sum(job.size for job in jobs if not job.known)
            require_disk({layout.root: fresh_bytes})
            registry = head_start = None
            if self.push:
                from ovship.oci.head_start import HeadStart
                from ovship.oci.registry import Registry

                registry = stack.enter_context(closing(Registry(self.reference, self.store.access, for_push=True)))
                if jobs and options.compression == "none":
                    require_fit(self.reference, map(tar_size, groups), annotations)
                    largest = max(range(len(jobs)), key=lambda index: jobs[index].size)
                    head_start = HeadStart(registry, layout, groups[largest])
                    stack.callback(head_start.stop)
            layers = in_parallel(f"Packing {self.reference}", fresh_bytes, LayerJob.write, jobs)
            if folder:
                # After the upload has begun, since reading the graphs loads more libraries.
                from ovship.sizing.served import served_annotation

                annotations = served_annotation(folder) | annotations
            top = self._assemble(layout, groups, layers, annotations)
            layout.tag(self.reference, top)
            if options.archive:
                write_archive(layout, top, self.reference, options.archive)
            if registry:
                early = {layers[largest].blob.digest: head_start} if head_start else {}
                source = LayoutSource(layout)
                result = publish(source, top, registry, with_sbom=options.sbom, signer=self.signer, head_starts=early)
            else:
                result = ImageResult(str(self.reference), top.digest, Image.open(layout, top).size)
        return replace(result, archive=str(options.archive) if options.archive else None)

    def _assemble(
        self, layout: Layout, groups: list[list[Member]], layers: list[Layer], annotations: dict[str, str]
    ) -> Descriptor:
        if self.options.format == "modelpack":
            return _store(layout, modelpack.modelpack_manifest(layout, groups, layers, annotations))
        annotations = annotations | {BASE: self.bases[0].name}
        if self.engines:
            from ovship.modelcar.engine import engine_annotations

            annotations |= engine_annotations()
        images = list(self._images(layout, layers, annotations))
        if len(images) == 1:
            return images[0]
        children = [i.model_copy(update={"platform": b.platform}) for i, b in zip(images, self.bases, strict=True)]
        return layout.add_blob([Index(manifests=children, annotations=annotations).to_bytes()], INDEX)

    def _images(self, layout: Layout, model_layers: list[Layer], annotations: dict[str, str]) -> Iterator[Descriptor]:
        for index, base in enumerate(self.bases):
            layers = base.copy_into(layout)
            # No entrypoint: KServe passes its scripts as arguments.
            settings = {
                "User": USER,
                "Env": [f"{key}={value}" for key, value in base.environment.items()],
                "Cmd": ["sh"],
            }
            if self.engines:
                from ovship.modelcar.engine import engine_settings

                layers += self.engines[index].write(layout, self.options.compression)
                models = f"/{MODELS_ROOT}" if model_layers else _MOUNTED_MODELS
                settings |= engine_settings(base, models, self.options.engine_device)
            layers += model_layers
            rootfs = RootFs(diff_ids=[layer.diff_id for layer in layers])
            config = Config(**base.platform.model_dump(), rootfs=rootfs, config=settings, history=[_STEP] * len(layers))
            own = annotations | ({BASE_DIGEST: base.digest} if isinstance(base.content, Image) else {})
            stored = layout.add_blob([config.to_bytes()], CONFIG)
            yield _store(layout, Manifest(config=stored, layers=[layer.blob for layer in layers], annotations=own))


def _store(layout: Layout, manifest: Manifest) -> Descriptor:
    if len(content := manifest.to_bytes()) > MAX_DOCUMENT_BYTES:
        raise InputError(f"the image's manifest would be over the {MAX_DOCUMENT_BYTES >> 20} MiB that registries take")
    return layout.add_blob([content], MANIFEST)
