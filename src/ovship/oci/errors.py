"""How a registry fails, in the detail that callers act on."""

from ovship.errors import OvshipError, UnavailableError


class NotFoundError(UnavailableError):
    """The registry answered, and does not have it."""


class RefusedError(OvshipError):
    """The registry answered with a status that was not expected."""

    def __init__(self, message: str, status: int, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.status = status


class TransientError(UnavailableError):
    """Another try may work."""

    def __init__(self, message: str, *, hint: str | None = None, wait: float | None = None) -> None:
        super().__init__(message, hint=hint)
        self.wait = wait
