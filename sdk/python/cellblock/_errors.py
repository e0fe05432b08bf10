from __future__ import annotations


class CellblockError(Exception):
    """The base of this library's errors. Code that fails in a sandbox raises nothing here: see `Run.error`."""


class UnreachableError(CellblockError):
    """The broker could not be reached, or went away and did not come back in time. The call may have run."""


class ApiError(CellblockError):
    """The broker refused the call. Unless the message says otherwise, nothing was run.

    `status` is None for a task that failed to start, since no request was refused.
    """

    def __init__(self, message: str, code: str, status: int | None = None, retry_after_s: int | None = None) -> None:
        super().__init__(message, code, status, retry_after_s)
        self.message, self.code, self.status, self.retry_after_s = message, code, status, retry_after_s

    def __str__(self) -> str:
        return self.message


class AccessError(ApiError):
    """The key is missing, wrong or revoked, or its policy forbids the call."""


class NotFoundError(ApiError):
    """The sandbox, file or other thing does not exist, or has ended."""


class BusyError(ApiError):
    """A rate, a quota or the broker is at its limit. The same call may succeed later."""


class OutcomeLostError(ApiError):
    """The call may have run, in whole or in part, but its reply is gone. It was not run again."""
