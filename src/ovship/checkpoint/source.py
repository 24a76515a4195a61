"""A checkpoint's place: a folder, or one commit of a Hub repository."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from ovship import places
from ovship.errors import InputError
from ovship.files import key_of, read_chunks

HUB_SCHEME = "hf://"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# File times are coarse, so a file this young could change again without its time changing.
_SETTLED_NS = 2_000_000_000


@dataclass(frozen=True)
class Source:
    label: str
    folder: Path
    files: frozenset[str]
    hub_id: str | None = None
    commit: str | None = None
    remote_sizes: Mapping[str, int] = field(default_factory=dict)

    def size(self, name: str) -> int:
        path = self.folder / name
        return path.stat().st_size if path.is_file() else self.remote_sizes.get(name, 0)

    def part(self, subfolder: str) -> "Source":
        """A subfolder as a source of its own, with its files fetched."""
        names = sorted(name for name in self.files if name.startswith(f"{subfolder}/"))
        self.fetch(names)
        own = frozenset(name.removeprefix(f"{subfolder}/") for name in names)
        return Source(f"{self.label}/{subfolder}", self.folder / subfolder, own)

    def fetch(self, names: Sequence[str]) -> None:
        """Make these files appear in `folder`."""
        missing = [name for name in names if not (self.folder / name).is_file()]
        if absent := [name for name in missing if name not in self.files]:
            raise InputError(f"{self.label}: {absent[0]} is missing", hint="Download the checkpoint again.")
        if missing and self.hub_id and self.commit:
            from ovship.checkpoint import hub

            hub.download(self.hub_id, self.commit, missing, sum(map(self.size, missing)))

    def path(self, name: str) -> Path:
        self.fetch([name])
        return self.folder / name

    def revision(self, names: Sequence[str]) -> str:
        """What identifies the content of these files, without downloading them."""
        return self.commit or key_of({name: content_hash(self.path(name)) for name in names})


def hub_id_of(text: str) -> str | None:
    """A scheme decides, then an existing path."""
    if text.startswith(HUB_SCHEME):
        return text.removeprefix(HUB_SCHEME).strip("/")
    return text if not os.path.exists(text) and _HUB_ID.fullmatch(text) else None


def default_name(text: str) -> str:
    return hub_id_of(text) or os.path.basename(os.path.abspath(text))


def open_source(text: str, revision: str | None = None) -> Source:
    if hub_id := hub_id_of(text):
        from ovship.checkpoint import hub

        folder, listed = hub.resolve(hub_id, revision)
        files = frozenset(listed) if listed is not None else list_files(folder)
        return Source(hub_id, folder, files, hub_id, folder.name, listed or {})
    folder = Path(text)
    if not text or not folder.is_dir():
        raise InputError(
            f"{text!r} is neither a folder nor a Hub id",
            hint="Give the folder that holds config.json, or org/name, or hf://name.",
        )
    if revision is not None:
        raise InputError(f"--revision is for Hub models, and {text} is a folder")
    return Source(text, folder, list_files(folder))


def list_files(folder: Path) -> frozenset[str]:
    """Pipelines and sentence-transformers keep their parts one folder down."""
    paths = [*folder.iterdir(), *folder.glob("[!.]*/*")]
    return frozenset(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def content_hash(path: Path) -> str:
    """Remembered by the file's identity and times, so that a repeated export reads no weights."""
    stat = path.stat()
    identity = key_of(os.path.abspath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    memo = places.home() / "hashes" / identity
    digest = xxhash.xxh3_128()
    with suppress(OSError):
        if len(remembered := memo.read_text()) == 2 * digest.digest_size:
            return remembered
    settled = time.time_ns() - stat.st_ctime_ns > _SETTLED_NS
    for chunk in read_chunks(path):
        digest.update(chunk)
    if settled:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(digest.hexdigest())
    return digest.hexdigest()


def leads_outside(path: Path, root: Path) -> bool:
    """Whether links take `path` out of `root`, other than into the Hub cache, whose snapshots are links."""
    target = Path(os.path.realpath(path))
    if target.is_relative_to(os.path.realpath(root)):
        return False
    from huggingface_hub.constants import HF_HUB_CACHE

    in_a_hub_cache = target.parent.name == "blobs" and target.parent.parent.name.startswith("models--")
    return not (in_a_hub_cache or target.is_relative_to(os.path.realpath(HF_HUB_CACHE)))
