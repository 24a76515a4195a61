"""From a Hugging Face checkpoint to a checked OpenVINO modelcar image. Callers use `ovship.api`."""

import os

__version__ = "0.1.0"

# OpenVINO reports its own import unless this is set first. Child processes inherit it.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
