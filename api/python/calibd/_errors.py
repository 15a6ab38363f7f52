"""The daemon's problems and warnings, as Python's."""

import warnings
from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]


class CalibdError(Exception):
    """A refused request or a failed job. `code` is stable; `job` is a failed job's id."""

    def __init__(
        self, code: str, detail: str, status: int | None = None, job: str | None = None
    ) -> None:
        super().__init__(code, detail, status, job)
        self.code = code
        self.detail = detail
        self.status = status
        self.job = job

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class CalibdWarning(UserWarning):
    """Something that the daemon noticed about the data or the result."""


def relay_warnings(answer: Mapping[str, Any]) -> None:
    """Repeats an answer's warnings at the line that called the public method."""
    for warning in answer.get("warnings") or ():
        warnings.warn(f"{warning['code']}: {warning['detail']}", CalibdWarning, stacklevel=3)
