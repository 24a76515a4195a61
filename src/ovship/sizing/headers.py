"""A checkpoint's tensors, from the start of each file. A file on the Hub is read by a range request."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ovship.checkpoint.source import Source
from ovship.checkpoint.tensors import read_tensors
from ovship.errors import InputError, OvshipError

_PARALLEL_READS = 16
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class TensorHeader:
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int


def read_headers(source: Source, files: Sequence[str]) -> list[TensorHeader]:
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return [tensor for tensors in pool.map(partial(_read_header, source), files) for tensor in tensors]


def _read_header(source: Source, file: str) -> list[TensorHeader]:
    if not source.hub_id or (source.folder / file).is_file():
        tensors = read_tensors([source.folder / file]).values()
        return [TensorHeader(tensor.name, tensor.dtype, tensor.shape, tensor.size) for tensor in tensors]
    from huggingface_hub import errors, parse_safetensors_file_metadata

    try:
        header = parse_safetensors_file_metadata(source.hub_id, file, revision=source.commit, timeout=_TIMEOUT_SECONDS)
    except errors.SafetensorsParsingError:
        raise InputError(f"{source.label}: {file} is damaged: it does not start with a safetensors header") from None
    except (errors.HTTPError, errors.OfflineModeIsEnabled) as error:  # type: ignore[attr-defined]
        # The error's own text can hold a signed address.
        cause = f"HTTP {error.response.status_code}" if isinstance(error, errors.HfHubHTTPError) else "no connection"
        raise OvshipError(
            f"the header of {file} in {source.label} could not be read from the Hub ({cause})",
            hint="Try again with access to the Hub; a gated model needs HF_TOKEN.",
        ) from None
    return [
        TensorHeader(name, tensor.dtype, tuple(tensor.shape), tensor.data_offsets[1] - tensor.data_offsets[0])
        for name, tensor in header.tensors.items()
    ]
