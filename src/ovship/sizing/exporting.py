"""The memory that an export needs."""

from ovship.errors import OvshipError
from ovship.sizing.machine import available_memory
from ovship.sizing.model import Footprint
from ovship.sizing.quantities import human_memory

# This process and the one that converts the tokenizer.
_STREAMING_BYTES = 500_000_000
# Calibration holds one layer in f32, with its statistics and trial copies.
_CALIBRATION_BYTES_PER_PARAMETER = 4 * 4
# torch and NNCF, then the checkpoint and its traced and compressed copies.
_OPTIMUM_BYTES = 1_400_000_000
_OPTIMUM_COPIES = 1.5


def export_memory(route: str, quality: str | None, footprint: Footprint, source_bytes: int) -> int:
    """Without the check that loads the result, which is skipped where it does not fit."""
    if route == "optimum":
        return _OPTIMUM_BYTES + int(source_bytes * _OPTIMUM_COPIES)
    calibrated = route == "direct" and quality not in (None, "fast")
    return _STREAMING_BYTES + calibrated * _CALIBRATION_BYTES_PER_PARAMETER * footprint.largest_layer_parameters


def require_export_memory(label: str, route: str, quality: str | None, footprint: Footprint, source_bytes: int) -> None:
    needed, free = export_memory(route, quality, footprint, source_bytes), available_memory()
    if needed > free:
        fast_fits = export_memory(route, "fast", footprint, source_bytes) <= free
        raise OvshipError(
            f"not enough memory to export {label}: about {human_memory(needed)} needed, {human_memory(free)} free",
            hint="Use a machine with more memory" + (", or --quality fast." if fast_fits else "."),
        )
