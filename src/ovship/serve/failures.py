"""Errors in the shape that OpenAI's clients read."""

from typing import Any

from ovship.engine.jobs import BusyError
from ovship.errors import InputError, OvshipError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(OvshipError):
    def __init__(self, status: int, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: OvshipError) -> "ApiError":
        if isinstance(error, ApiError):
            return error
        status = 400 if isinstance(error, InputError) else 429 if isinstance(error, BusyError) else 500
        return cls(status, f"{error.message}. {error.hint}" if error.hint else error.message)

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        return {"Retry-After": "1"} if self.status in (429, 503) else {}
