"""A workload as a Compose file or a `docker run` script.

Docker fills an empty volume from the first image that mounts it. So the model's image runs once, and the server
then reads that volume, which is named by the digest so that a new model never meets an old one's files.
"""

import shlex
from typing import Any

from ovship.deploy.options import DeployOptions
from ovship.deploy.workload import MODELS_PATH, USER_ID, Server, Workload
from ovship.deploy.writing import without_empty
from ovship.sizing.quantities import MIB

DEFAULT_PORT = 8000
_DEVICES = {"intel-gpu": "/dev/dri", "intel-npu": "/dev/accel"}
_DEVICE_FILES = {"intel-gpu": "/dev/dri/render*", "intel-npu": "/dev/accel/accel*"}
_GET = "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1])"
_FILL = ["ls", "/models"]


def _volume(workload: Workload) -> str:
    return f"{workload.name}-{workload.model_image.rpartition(':')[2][:12]}"


def _devices(server: Server) -> list[str]:
    return [_DEVICES[item.kind] for item in server.accelerators if item.kind in _DEVICES]


def _nvidia_gpus(server: Server) -> int:
    return sum(item.count for item in server.accelerators if item.kind == "nvidia")


def _find_group(server: Server) -> str:
    return f"$(stat -c %g {_DEVICE_FILES[server.accelerators[0].kind]} | head -n 1)"


def _cores(server: Server) -> float:
    return int(server.cpu[:-1]) / 1000 if server.cpu.endswith("m") else float(server.cpu)


def _size(count: int) -> str:
    return f"{-(-count // MIB)}m"


def _port(server: Server, options: DeployOptions) -> str:
    """On loopback, since none of these servers asks who is calling."""
    return f"127.0.0.1:{options.port or DEFAULT_PORT}:{server.port}"


def start_command(workload: Workload, options: DeployOptions) -> str:
    if options.format == "docker":
        return "sh FILE"
    asks_for_group = _devices(workload.server) and options.render_group is None
    return (f"RENDER_GID={_find_group(workload.server)} " if asks_for_group else "") + "docker compose -f FILE up"


def compose(workload: Workload, options: DeployOptions) -> dict[str, Any]:
    def literal(words: Any) -> list[str]:
        return [word.replace("$", "$$") for word in words]

    server, volume = workload.server, _volume(workload)
    group = "${RENDER_GID:?set it to the group of the device}" if options.render_group is None else options.render_group
    nvidia = [{"driver": "nvidia", "count": _nvidia_gpus(server), "capabilities": ["gpu"]}]
    python = ["python3", "-c", _GET, f"http://127.0.0.1:{server.port}{server.ready_paths[0]}"]
    service = without_empty(
        image=server.image,
        entrypoint=list(server.command),
        command=literal(server.arguments),
        environment=dict(zip(server.environment, literal(server.environment.values()), strict=True)),
        user=f"{USER_ID}:{USER_ID}",
        cap_drop=["ALL"],
        depends_on={"model": {"condition": "service_completed_successfully"}},
        volumes=[f"{volume}:{MODELS_PATH}:ro"],
        ports=[_port(server, options)],
        mem_limit=_size(server.memory_bytes),
        # Docker refuses more cores than the host has, so there is no limit unless one was asked for.
        cpus=_cores(server) if options.cpu else None,
        shm_size=_size(server.shared_memory_bytes) if server.shared_memory_bytes else None,
        devices=[f"{device}:{device}" for device in _devices(server)],
        group_add=[str(group)] if _devices(server) else None,
        deploy={"resources": {"reservations": {"devices": nvidia}}} if _nvidia_gpus(server) else None,
        healthcheck={
            "test": ["CMD", *(server.curl_command() if server.has_curl else python)],
            "interval": "10s",
            "timeout": "5s",
            "start_period": f"{server.startup_seconds}s",
        },
        restart="unless-stopped",
    )
    model = {"image": workload.model_image, "command": _FILL, "volumes": [f"{volume}:/models"], "network_mode": "none"}
    return {"name": workload.name, "services": {"model": model, "server": service}, "volumes": {volume: {}}}


def docker_script(workload: Workload, options: DeployOptions) -> str:
    server, volume = workload.server, _volume(workload)
    flags = [
        ("--name", workload.name),
        ("--user", f"{USER_ID}:{USER_ID}"),
        ("--cap-drop", "ALL"),
        ("--volume", f"{volume}:{MODELS_PATH}:ro"),
        ("--publish", _port(server, options)),
        ("--memory", _size(server.memory_bytes)),
        *([("--cpus", f"{_cores(server):g}")] if options.cpu else []),
        *([("--shm-size", _size(server.shared_memory_bytes))] if server.shared_memory_bytes else []),
        *([("--gpus", str(_nvidia_gpus(server)))] if _nvidia_gpus(server) else []),
        *(("--device", device) for device in _devices(server)),
        *(("--env", f"{name}={value}") for name, value in server.environment.items()),
        *(("--entrypoint", program) for program in server.command[:1]),
    ]
    lines = ["docker run --rm", *map(shlex.join, flags)]
    if _devices(server):
        group = f'"{_find_group(server)}"' if options.render_group is None else options.render_group
        lines.append(f"--group-add {group}")
    lines.append(shlex.join([server.image, *server.command[1:], *server.arguments]))
    fill = ["docker", "run", "--rm", "--network", "none", "--volume", f"{volume}:/models", workload.model_image, *_FILL]
    return f"set -e\n{shlex.join(fill)}\n" + " \\\n  ".join(lines) + "\n"
