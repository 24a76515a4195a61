"""What Python callers use. Failures are `OvshipError`; `reporting` turns progress on.

Each function imports its own libraries, which keeps the command's start quick.
"""

from ovship.api.builds import BuildOutcome, BuildResult, build, build_file, read_build_file
from ovship.api.deployments import manifests
from ovship.api.images import engine_image, inspect, list_images, login, logout, pack, pull, push, remove_images, save
from ovship.api.models import export, verify
from ovship.api.plans import plan
from ovship.api.serving import locate
from ovship.deploy.options import DeployOptions
from ovship.errors import InputError, OvshipError
from ovship.export.options import ExportOptions
from ovship.modelcar.options import ImageOptions, StoreOptions
from ovship.oci.errors import NotFoundError
from ovship.progress import Reporter, reporting

__all__ = [
    "BuildOutcome",
    "BuildResult",
    "DeployOptions",
    "ExportOptions",
    "ImageOptions",
    "InputError",
    "NotFoundError",
    "OvshipError",
    "Reporter",
    "StoreOptions",
    "build",
    "build_file",
    "engine_image",
    "export",
    "inspect",
    "list_images",
    "locate",
    "login",
    "logout",
    "manifests",
    "pack",
    "plan",
    "pull",
    "push",
    "read_build_file",
    "remove_images",
    "reporting",
    "save",
    "verify",
]
