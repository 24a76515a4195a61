"""Kubernetes names for any model's id."""

import re
import unicodedata

from ovship.errors import InputError
from ovship.files import key_of

# KServe and Knative add `-predictor-00001-private` or less, and a Service's name has at most 63 characters.
MAX_NAME_LENGTH = 39
# The first label of an Ingress's host is `<name>-predictor-<namespace>`.
_MAX_WITH_NAMESPACE = 63 - len("-predictor-")
_VALID = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_HASH_LENGTH = 6


def _room(namespace: str | None) -> int:
    return max(_HASH_LENGTH + 2, min(MAX_NAME_LENGTH, _MAX_WITH_NAMESPACE - len(namespace or "")))


def service_name(text: str, namespace: str | None = None) -> str:
    """From the last part of an id. A name that loses letters gets a hash, so that two long ids stay apart."""
    last = text.rstrip("/").rpartition("/")[2]
    letters = "".join(char for char in unicodedata.normalize("NFKD", last) if not unicodedata.combining(char))
    name = re.sub(r"[^a-z0-9]+", "-", letters.lower()).strip("-")
    is_whole = bool(name) and letters.isascii()
    if not name[:1].isalpha():
        name = f"model-{name}".rstrip("-")
    if is_whole and len(name) <= _room(namespace):
        return name
    return f"{name[: _room(namespace) - _HASH_LENGTH - 1].rstrip('-')}-{key_of(text)[:_HASH_LENGTH]}"


def require_service_name(name: str) -> str:
    if not _VALID.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"--name must be at most {MAX_NAME_LENGTH} lower-case letters, digits and dashes, and start with a letter",
            hint=f"Try --name {service_name(name)}.",
        )
    return name
