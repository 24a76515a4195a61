"""Amounts of memory as people and Kubernetes write them."""

import math
import re

from ovship.errors import InputError

MIB = 1 << 20
_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([kmgt])(i)?)?b?", re.IGNORECASE | re.ASCII)


def parse_memory(text: str, option: str = "--memory") -> int:
    """`8Gi` and `8GiB` count in 1,024s; `8G` and `8GB` in thousands."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{option} must be an amount such as 8Gi, 512Mi or 8GB, not {text!r:.80}")
    number, prefix, binary = match.groups()
    amount = int(float(number) * (1024 if binary else 1000) ** (" kmgt".index((prefix or " ").lower())))
    if amount < MIB:
        raise InputError(f"{option} {text} is only {amount:,} bytes", hint="Give a unit, as in 8Gi.")
    return amount


def quantity(count: int) -> str:
    """For Kubernetes, rounded up."""
    mebibytes = math.ceil(count / MIB)
    return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"


def human_memory(count: int) -> str:
    return f"{count / (1024 * MIB):.2f} GiB" if count >= 1024 * MIB else f"{count / MIB:.0f} MiB"
