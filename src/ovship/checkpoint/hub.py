"""The Hugging Face Hub. Its client supplies `HF_TOKEN`, offline mode, the cache and the progress bars."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from huggingface_hub import (
    constants,
    errors,
    hf_hub_download,
    model_info,
    parse_safetensors_file_metadata,
    snapshot_download,
    try_to_load_from_cache,
)
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from ovship import progress
from ovship.checkpoint.tensors import TensorHeader
from ovship.errors import InputError, OvshipError

_ACCESS_HINT = "If it is private or gated, ask for access on its page and set HF_TOKEN."
_TIMEOUT_SECONDS = 30
_NOTICEABLE_BYTES = 5_000_000
# Every kind of source has one of these small files.
_ANCHORS = ("config.json", "model_index.json", "adapter_config.json", "README.md", ".gitattributes")


def resolve(hub_id: str, revision: str | None) -> tuple[Path, dict[str, int] | None]:
    """The snapshot folder of the commit, and the size of each file in that commit (None without the Hub)."""
    with _explained(hub_id, revision):
        try:
            listing = model_info(hub_id, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS).siblings
        except Exception as error:
            if not _is_unreachable(error) or (folder := _cached_snapshot(hub_id, revision)) is None:
                raise
            progress.note(f"The Hub is offline or unreachable; using the cached commit {folder.name[:12]}")
            return folder, None
        sizes = {file.rfilename: file.size or 0 for file in listing or []}
        # Fetching by branch name also records the commit, which is how offline mode finds it later.
        anchor = next((name for name in _ANCHORS if name in sizes), _ANCHORS[0])
        return Path(hf_hub_download(hub_id, anchor, revision=revision)).parent, sizes


def _cached_snapshot(hub_id: str, revision: str | None) -> Path | None:
    found = (try_to_load_from_cache(hub_id, name, revision=revision) for name in _ANCHORS)
    return next((Path(path).parent for path in found if isinstance(path, str)), None)


def read_header(hub_id: str, commit: str, file: str) -> list[TensorHeader]:
    with _explained(hub_id, commit):
        try:
            header = parse_safetensors_file_metadata(hub_id, file, revision=commit, timeout=_TIMEOUT_SECONDS)
        except errors.SafetensorsParsingError:
            raise InputError(f"{hub_id}: {file} is damaged: it does not start with a safetensors header") from None
        except errors.RemoteEntryNotFoundError:
            raise InputError(f"{hub_id}: {file} is missing") from None
    return [
        TensorHeader(name, tensor.dtype, tuple(tensor.shape), tensor.data_offsets[1] - tensor.data_offsets[0])
        for name, tensor in header.tensors.items()
    ]


def download(hub_id: str, commit: str, names: Sequence[str], size: int) -> None:
    if large := size >= _NOTICEABLE_BYTES:
        progress.note(f"Downloading {progress.human_bytes(size)} of {hub_id}")
    bars = nullcontext() if large and progress.is_shown() and sys.stderr.isatty() else _no_bars()
    with _explained(hub_id, commit), bars:
        snapshot_download(hub_id, revision=commit, allow_patterns=list(names))


@contextmanager
def _no_bars() -> Iterator[None]:
    were_on = not are_progress_bars_disabled()
    if were_on:
        disable_progress_bars()
    try:
        yield
    finally:
        if were_on:
            enable_progress_bars()


def _is_unreachable(error: Exception) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code == 429 or error.response.status_code >= 500
    # Named through the client, whose HTTP library differs between its versions.
    transport_error = errors.HTTPError  # type: ignore[attr-defined]
    return isinstance(error, errors.OfflineModeIsEnabled | errors.LocalEntryNotFoundError | transport_error)


@contextmanager
def _explained(hub_id: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError:
        raise InputError(f"{hub_id!r} is not a valid Hub id") from None
    except errors.GatedRepoError:
        raise OvshipError(
            f"{hub_id} is gated, and this account has no access",
            hint=f"Accept its terms at https://huggingface.co/{hub_id} and set HF_TOKEN.",
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{hub_id} was not found, on the Hub or as a folder", hint=f"Check the spelling. {_ACCESS_HINT}"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{hub_id} has no revision {revision!r}") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{hub_id} has no config.json, so it is not a transformers checkpoint") from None
    except Exception as error:
        # The client wraps a refusal in "not in the cache", which would read as a network fault.
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(answer, errors.HfHubHTTPError):
            status = answer.response.status_code
            raise OvshipError(
                f"the Hub refused {hub_id} (HTTP {status})",
                hint="Try again later." if _is_unreachable(answer) else f"Check the spelling. {_ACCESS_HINT}",
            ) from None
        if not _is_unreachable(error):
            raise
        reason = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the Hub cannot be reached"
        raise OvshipError(
            f"{hub_id} is not in the local cache, and {reason}",
            hint="Run it once with access to the Hub, or give a folder.",
        ) from None
