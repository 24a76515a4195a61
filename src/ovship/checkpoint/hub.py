"""The Hugging Face Hub. Its client supplies `HF_TOKEN`, offline mode, the cache and the progress bars."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, model_info, snapshot_download

from ovship import progress
from ovship.errors import InputError, OvshipError

_ACCESS_HINT = "If it is private or gated, ask for access on its page and set HF_TOKEN."
_TIMEOUT_SECONDS = 30


def resolve(hub_id: str, revision: str | None) -> tuple[Path, list[str] | None]:
    """The snapshot folder of the commit, and the files in that commit (None without the Hub)."""
    with _explained(hub_id, revision):
        # Fetching by branch name also records the commit, which is how offline mode finds it later.
        folder = Path(hf_hub_download(hub_id, "config.json", revision=revision)).parent
        try:
            listing = model_info(hub_id, revision=folder.name, timeout=_TIMEOUT_SECONDS).siblings or []
        except Exception as error:
            if not _is_unreachable(error):
                raise
            progress.note(f"The Hub is offline or unreachable; using the cached commit {folder.name[:12]}")
            return folder, None
    return folder, [file.rfilename for file in listing]


def download(hub_id: str, commit: str, names: Sequence[str]) -> None:
    progress.note(f"Downloading {', '.join(names) if len(names) < 4 else f'{len(names)} files'} of {hub_id}")
    with _explained(hub_id, commit):
        snapshot_download(hub_id, revision=commit, allow_patterns=list(names))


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
