"""What this machine has to give."""

import shutil
from contextlib import suppress
from pathlib import Path

from ovship.errors import OvshipError
from ovship.progress import human_bytes

_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def available_memory() -> int:
    """Free memory, or the container's limit if that is less."""
    import psutil

    amounts = [int(psutil.virtual_memory().available)]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            amounts.append(int(path.read_text()))
    return min(amounts)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())


def free_disk(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def require_disk(needs: dict[Path, int]) -> None:
    """Needs on the same disk add up."""
    devices = {path: _existing(path).stat().st_dev for path in needs}
    for path, device in devices.items():
        needed = sum(count for other, count in needs.items() if devices[other] == device)
        if needs[path] and needed > (free := free_disk(path)):
            raise OvshipError(
                f"not enough disk space for {path}: {human_bytes(needed)} needed, {human_bytes(free)} free",
                hint="Free some space, or write to another disk.",
            )
