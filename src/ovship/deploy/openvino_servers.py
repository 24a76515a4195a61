"""OVMS and the embedded engine, sized by the graphs in the image."""

from dataclasses import replace
from urllib.parse import quote

from ovship import __version__
from ovship.deploy.options import DeployOptions
from ovship.deploy.workload import MODELS_PATH, Accelerator, Server
from ovship.errors import InputError, OvshipError
from ovship.modelcar.annotations import ENGINE, TARGET
from ovship.modelcar.inspection import ImageInfo
from ovship.oci.reference import Reference
from ovship.sizing.model import GIB, TEXT_GENERATION
from ovship.sizing.quantities import human_memory, parse_memory
from ovship.sizing.served import Contents, Served, read_served
from ovship.sizing.serving import Memory, serving_memory, together
from ovship.targets.features import GRAPHS_IN_MODEL_LIST, GROWING_CACHE
from ovship.targets.releases import Release, find_release

# OVMS's `cache_size` before a cache could grow.
_OLD_DEFAULT_CACHE_GB = 8
_PORT = 8080


def _release(info: ImageInfo) -> Release:
    """A server runs the exports for the releases before it, so the newest target suits them all."""
    targets = info.annotations.get(TARGET, "").split(",")
    return max((find_release(target or None) for target in targets), key=lambda release: release.version)


def _contents(info: ImageInfo, options: DeployOptions, name: str, notes: list[str]) -> Contents:
    contents = read_served(info.annotations)
    if not contents.models:
        notes.append(
            "The image does not describe its models, so it is taken for one model's folder, sized by its layers with "
            f"an {_OLD_DEFAULT_CACHE_GB} GiB cache. For exact figures, `ovship pull` it and `ovship pack` it again."
        )
        model = Served(name=name, task=TEXT_GENERATION, weights_bytes=info.size, cache_gb=_OLD_DEFAULT_CACHE_GB)
        contents = Contents(models=[model], server_config=False)
    if contents.server_config:
        if options.model_name:
            listed = ", ".join(model.name for model in contents.models)
            raise InputError(f"--model-name cannot rename the models in the image's config.json ({listed})")
        return contents
    return Contents(
        models=[contents.models[0].model_copy(update={"name": options.model_name or name})], server_config=False
    )


def _cache_gb(model: Served, release: Release, notes: list[str]) -> int:
    if model.task != TEXT_GENERATION or model.cache_gb:
        return model.cache_gb or 0
    if model.cache_gb is None and not release.has(GROWING_CACHE):
        return _OLD_DEFAULT_CACHE_GB
    notes.append(
        f"The cache of {model.name} has no limit, so a heavy load can outgrow this one, which allows for "
        f"{model.usual_cache_gb} GiB. Export it with --cache-size to rule that out."
    )
    return model.usual_cache_gb


def _limit(memory: Memory, options: DeployOptions, reference: str) -> int:
    limit = parse_memory(options.memory) if options.memory else memory.total
    # A discrete card holds its share itself, which only whoever gives --memory can know.
    if limit < (memory.process if memory.on_gpu else memory.total):
        spare_gb = (limit - memory.total + memory.cache) // GIB
        raise OvshipError(
            f"{reference} needs {replace(memory, on_gpu=False).describe()}, and --memory is {human_memory(limit)}",
            hint=f"Build it again with --cache-size {spare_gb}."
            if spare_gb > 0 and not memory.on_gpu
            else f"`ovship plan SOURCE --memory {options.memory}` shows what would fit.",
        )
    return limit


def _accelerators(devices: list[str], options: DeployOptions) -> list[Accelerator]:
    parts = {part.removesuffix(".0") for device in devices for part in device.rpartition(":")[2].split(",")}
    # GPU.1 exists only in a container that has two cards. AUTO is only worth asking for with one.
    indices = [part.partition(".")[2] for part in parts if part.startswith(("GPU", "AUTO"))]
    cards = max((int(index) + 1 if index.isdecimal() else 1 for index in indices), default=0)
    if options.gpus and not cards:
        raise InputError("--gpus was given, and no model in the image is for a GPU", hint="See --target-device.")
    gpus = [Accelerator("intel-gpu", options.gpus or cards)] if cards else []
    return gpus + ([Accelerator("intel-npu")] if "NPU" in parts else [])


def _common(info: ImageInfo, options: DeployOptions, contents: Contents, release: Release, notes: list[str]) -> Server:
    if options.context:
        raise InputError("--context is for vLLM; an export's cache is set by --cache-size when it is built")
    models = contents.models
    memory = together(
        serving_memory(model.footprint, _cache_gb(model, release, notes) * GIB, model.device, model.sequences)
        for model in models
    )
    notes.append(f"Memory with a full cache: {replace(memory, on_gpu=False).describe()}.")
    if memory.on_gpu:
        notes.append(f"The GPU needs {human_memory(memory.needed)} of that; with a discrete card, lower --memory.")
    accelerators = _accelerators([model.device for model in models], options)
    weights_bytes = sum(model.weights_bytes for model in models)
    return Server(
        image="",
        model_format="openvino",
        model_names=[model.name for model in models],
        api_path="/v3",
        # The server's own readiness says only that it has started, even if no graph loaded.
        ready_paths=[f"/v2/models/{quote(model.name, safe='')}/ready" for model in models],
        live_path="/v2/health/live",
        weights_bytes=weights_bytes,
        memory_bytes=_limit(memory, options, info.reference),
        cpu=options.cpu or ("2" if accelerators or weights_bytes < GIB else "4" if weights_bytes < 4 * GIB else "8"),
        accelerators=accelerators,
        extra_startup_seconds=180 if accelerators else 0,
        notes=notes,
    )


def ovms(info: ImageInfo, options: DeployOptions, name: str) -> Server:
    notes: list[str] = []
    contents, release = _contents(info, options, name, notes), _release(info)
    if not options.runtime_image and not any(platform.startswith("linux/amd64") for platform in info.platforms):
        raise InputError(
            f"{info.reference} is for {', '.join(info.platforms)}, and the OVMS image is for linux/amd64",
            hint="Build it with --platform linux/amd64, or use --runtime ovship.",
        )
    if contents.server_config:
        models = [f"--config_path={MODELS_PATH}/config.json"]
    elif release.has(GRAPHS_IN_MODEL_LIST):
        models = [f"--model_path={MODELS_PATH}", f"--model_name={contents.models[0].name}"]
    else:
        raise InputError(
            f"{release.name} cannot serve one model's folder, which {info.reference} holds",
            hint="Pack the repository above it, which has the server's config.json.",
        )
    server = _common(info, options, contents, release, notes)
    metrics = ["--metrics_enable"] if options.metrics and not contents.monitoring else []
    return replace(
        server,
        image=options.runtime_image or release.image(gpu=bool(server.accelerators)),
        arguments=[*models, f"--rest_port={_PORT}", "--file_system_poll_wait_seconds=0", *metrics],
    )


def ovship(info: ImageInfo, options: DeployOptions, name: str) -> Server:
    notes: list[str] = []
    contents = _contents(info, options, name, notes)
    server = _common(info, options, contents, find_release(None), notes)
    reference, image = Reference.parse(info.reference), options.runtime_image
    if image is None and ENGINE in info.annotations:
        image = str(replace(reference, tag=None, digest=info.digest))
    elif image is None:
        beside = "".join(reference.repository.rpartition("/")[:2])
        image = str(Reference(reference.host, f"{beside}ovship-engine", __version__))
        notes.append(f"Make the engine's image first: ovship engine-image -t {image} --push")
    renamed = [] if contents.server_config else [f"--model-name={contents.models[0].name}"]
    return replace(
        server,
        image=image,
        command=["ovship", "serve"],
        arguments=[MODELS_PATH, "--host", "0.0.0.0", "--port", str(_PORT), *renamed],
        environment={"HOME": "/tmp", "OVSHIP_HOME": "/tmp/ovship"},
        # Unlike OVMS's, its own readiness waits for every model.
        ready_paths=server.ready_paths if len(contents.models) == 1 else ["/v2/health/ready"],
        has_curl=False,
        notes=notes,
    )
