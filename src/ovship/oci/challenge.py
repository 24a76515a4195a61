"""Reads `WWW-Authenticate`. oras's reader mixes up the realms of two challenges, and loses empty and bare values."""

import re
from urllib.request import parse_http_list

# A scheme, a parameter, or a scheme and its first parameter.
_ITEM = re.compile(r"(?:(?P<scheme>[\w-]+)(?:\s+|$))?(?:(?P<name>[\w-]+)\s*=\s*(?P<value>.*))?")


def bearer_parameters(header: str) -> dict[str, str] | None:
    """None unless one of the header's challenges names a token service."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in filter(None, map(_ITEM.fullmatch, parse_http_list(header))):
        if item["scheme"]:
            parameters = challenges[item["scheme"].lower()] = {}
        if item["name"]:
            parameters[item["name"].lower()] = item["value"].strip('"')
    return challenges["bearer"] if challenges.get("bearer", {}).get("realm") else None
