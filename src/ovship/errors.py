"""Expected failures. Each names the input and the cause; its hint gives the way out."""


class OvshipError(Exception):
    """The work could not be done: a check, the network, access, the machine."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class InputError(OvshipError):
    """The arguments or the input must change."""

    exit_status = 2


class UnsupportedModelError(InputError):
    """The checkpoint uses something that ovship cannot turn into a graph."""


class UnavailableError(OvshipError):
    """A registry cannot be reached, or does not have the image."""


def root_cause(text: str) -> str:
    """OpenVINO wraps a cause in a line for each source file that it passes through."""
    lines = [line.strip() for line in text.splitlines()]
    kept = [line for line in lines if line and "Exception from " not in line and " failed at " not in line]
    return " ".join(kept or lines)[-400:]
