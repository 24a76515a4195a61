"""vLLM, Triton and NIM, which serve a checkpoint as it is on NVIDIA's GPUs. Their memory is an allowance."""

from dataclasses import replace
from urllib.parse import quote

from ovship.deploy.checkpoints import read_checkpoint
from ovship.deploy.options import DeployOptions
from ovship.deploy.workload import MODELS_PATH, Accelerator, Server
from ovship.errors import InputError, OvshipError
from ovship.modelcar.inspection import ImageInfo
from ovship.sizing.model import GIB
from ovship.sizing.quantities import human_memory, parse_memory

VLLM_IMAGE = "vllm/vllm-openai:v0.11.0"
TRITON_IMAGE = "nvcr.io/nvidia/tritonserver:25.10-vllm-python-py3"
NIM_IMAGE = "nvcr.io/nim/nvidia/model-free-nim:2.0.13"

# Python, torch and CUDA in the host's memory, for each GPU's worker.
_PROCESS_BYTES = 8 * GIB
# The workers talk through /dev/shm, where a container gets 64 MB unless it asks. It counts against the limit.
_SHARED_MEMORY_BYTES = 2 * GIB
# torch.compile, and capturing CUDA graphs.
_COMPILE_SECONDS = 600
# The pod's user is not in these images' /etc/passwd, and torch asks for its name and writes to its home.
_ENVIRONMENT = {"HOME": "/tmp", "USER": "model", "HF_HOME": "/tmp/huggingface", "HF_HUB_OFFLINE": "1"}


def _common(info: ImageInfo, options: DeployOptions, image: str, model_format: str, model_name: str) -> Server:
    checkpoint, gpus = read_checkpoint(info.annotations), options.gpus or 1
    weights_bytes = checkpoint.weights_bytes if checkpoint else info.size
    least = gpus * (_PROCESS_BYTES + _SHARED_MEMORY_BYTES) // 2
    memory = gpus * (_PROCESS_BYTES + _SHARED_MEMORY_BYTES) + weights_bytes
    if options.memory and (memory := parse_memory(options.memory)) < least:
        raise OvshipError(
            f"this runtime needs at least {human_memory(least)} of the host's memory, "
            f"and --memory is {human_memory(memory)}",
            hint="Leave out --memory to get an allowance that suits the model.",
        )
    return Server(
        image=options.runtime_image or image,
        environment=_ENVIRONMENT,
        model_format=model_format,
        model_names=[model_name],
        api_path="/v1",
        ready_paths=[],
        live_path="",
        weights_bytes=weights_bytes,
        memory_bytes=memory,
        cpu=options.cpu or str(4 * gpus),
        accelerators=[Accelerator("nvidia", gpus)],
        shared_memory_bytes=gpus * _SHARED_MEMORY_BYTES,
        extra_startup_seconds=_COMPILE_SECONDS,
        notes=[f"The GPU memory must hold {human_memory(weights_bytes)} of weights, and the KV cache."],
    )


def vllm(info: ImageInfo, options: DeployOptions, name: str) -> Server:
    checkpoint = read_checkpoint(info.annotations)
    model_name = options.model_name or (checkpoint.name if checkpoint else name)
    if checkpoint and checkpoint.context_length and (options.context or 0) > checkpoint.context_length:
        raise InputError(f"--context must be at most {checkpoint.context_length:,}, the model's own")
    context = options.context or (checkpoint and checkpoint.usual_context)
    return replace(
        _common(info, options, VLLM_IMAGE, "vllm", model_name),
        command=["vllm", "serve"],
        arguments=[
            MODELS_PATH,
            "--port=8080",
            f"--served-model-name={model_name}",
            *([f"--max-model-len={context}"] if context else []),
            *([f"--tensor-parallel-size={options.gpus}"] if (options.gpus or 1) > 1 else []),
            *(["--trust-remote-code"] if checkpoint and checkpoint.trust_remote_code else []),
        ],
        # It listens only once the model has loaded, and this fails when its engine dies.
        ready_paths=["/health"],
        live_path="/health",
    )


def triton(info: ImageInfo, options: DeployOptions, name: str) -> Server:
    checkpoint = read_checkpoint(info.annotations)
    if options.context or (checkpoint and (options.model_name or (options.gpus or 1) > 1)):
        raise InputError(
            "for Triton, the model's name, context and GPUs are set by the repository in the image",
            hint="`ovship pull -o DIR` it, edit its 1/model.json, and `ovship pack` it again.",
        )
    model_name = checkpoint.name if checkpoint else options.model_name
    return replace(
        _common(info, options, TRITON_IMAGE, "triton", model_name or name),
        # As arguments, since the image's entrypoint sets up CUDA and then runs them.
        arguments=[
            "tritonserver",
            f"--model-repository={MODELS_PATH}",
            "--http-port=8080",
            "--allow-grpc=false",
            "--metrics-port=8002" if options.metrics else "--allow-metrics=false",
        ],
        metrics_port=8002,
        model_names=[model_name] if model_name else [],
        api_path="/v2",
        # Triton's own readiness waits for every model in its repository.
        ready_paths=[f"/v2/models/{quote(model_name, safe='')}/ready" if model_name else "/v2/health/ready"],
        live_path="/v2/health/live",
        resolves_links=True,
    )


def nim(info: ImageInfo, options: DeployOptions, name: str) -> Server:
    checkpoint = read_checkpoint(info.annotations)
    model_name = options.model_name or (checkpoint.name if checkpoint else name)
    server = _common(info, options, NIM_IMAGE, "nim", model_name)
    # NIM 2 reads the first variable, and NIM 1 the second.
    settings = {"NIM_MODEL_PATH": MODELS_PATH, "NIM_MODEL_NAME": MODELS_PATH, "NIM_SERVED_MODEL_NAME": model_name}
    settings |= {"NIM_CACHE_PATH": "/tmp"}
    settings |= {"NIM_MAX_MODEL_LEN": str(options.context)} if options.context else {}
    settings |= {"NIM_TENSOR_PARALLEL_SIZE": str(options.gpus)} if (options.gpus or 1) > 1 else {}
    advice = "A model store with a built engine needs the NIM image that made it: give it as --runtime-image."
    return replace(
        server,
        environment={**server.environment, **settings},
        port=8000,
        metrics_port=8000,
        metrics_path="/v1/metrics",
        ready_paths=["/v1/health/ready"],
        live_path="/v1/health/live",
        resolves_links=True,
        notes=[*server.notes, *([] if options.runtime_image else [advice])],
    )
