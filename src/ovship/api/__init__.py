"""What Python callers use. Failures are `OvshipError`; `reporting` turns progress on.

Each function imports its own libraries, which keeps the command's start quick.
"""

from ovship.api.builds import BuildResult, build
from ovship.api.images import pack, pull, push
from ovship.api.models import export, verify
from ovship.api.serving import locate
from ovship.errors import InputError, OvshipError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.progress import Reporter, reporting

__all__ = [
    "BuildResult",
    "ExportOptions",
    "ImageOptions",
    "InputError",
    "OvshipError",
    "Reporter",
    "StoreOptions",
    "build",
    "export",
    "locate",
    "pack",
    "pull",
    "push",
    "reporting",
    "verify",
]
