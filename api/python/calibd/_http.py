"""HTTP requests that stream files both ways and are safe to retry."""

import errno
import http.client
import io
import json
import os
import ssl
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

from tqdm.auto import tqdm

from calibd._errors import CalibdError, Json

CHUNK_BYTES = 1 << 20
RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 15)
RETRY_STATUSES = (429, 503)


def _plain(value: Any) -> Any:
    """Lets recipes hold NumPy and torch numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def with_query(path: str, **parameters: str | None) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{path}?{query}" if query else path


class Transport:
    """Opens a connection for each request, so threads and forked processes may share one."""

    def __init__(self, url: str, token: str | None, ca_file: str | None, progress: bool) -> None:
        self.url = url
        self.is_private = False
        self._address = urlsplit(url)
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise ValueError(f"{url!r} is not an address such as http://127.0.0.1:8417")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._ca_file = ca_file
        self._progress = progress
        self._has_answered = False

    def bar(self, stage: str, **options: Any) -> "tqdm[Any]":
        """A progress bar that shows only if the work takes a while."""
        return tqdm(desc=stage, disable=not self._progress, leave=False, delay=0.5, **options)

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | IO[bytes] | None = None
    ) -> Json:
        """Sends JSON or a seekable file, and returns the JSON answer ({} for none)."""
        answer = io.BytesIO()
        self.transfer(method, path, body, answer)
        try:
            document: Json = json.loads(answer.getvalue() or b"{}")
        except ValueError:
            raise self._not_calibd(200) from None
        return document

    def read(self, path: str) -> bytes:
        answer = io.BytesIO()
        self.transfer("GET", path, None, answer)
        return answer.getvalue()

    def transfer(
        self, method: str, path: str, body: Mapping[str, Any] | IO[bytes] | None, sink: IO[bytes]
    ) -> None:
        """Retries while the daemon is busy, or restarting after it has been seen to work."""
        if isinstance(body, Mapping):
            body = io.BytesIO(json.dumps(dict(body), default=_plain, allow_nan=False).encode())
        headers = dict(self._headers)
        if method == "POST" and "/compute_ranges" not in path:
            headers["Idempotency-Key"] = uuid.uuid4().hex
        for delay in (*RETRY_DELAYS_SECONDS, None):
            try:
                self._attempt(method, path, headers, body or io.BytesIO(), sink)
                return
            except CalibdError as error:
                restarting = error.code == "unreachable" and self._has_answered
                if delay is None or not (restarting or error.status in RETRY_STATUSES):
                    raise
                time.sleep(delay)

    def _connect(self) -> http.client.HTTPConnection:
        if self._address.scheme == "http":
            return http.client.HTTPConnection(self._address.netloc)
        context = ssl.create_default_context(cafile=self._ca_file)
        return http.client.HTTPSConnection(self._address.netloc, context=context)

    def _attempt(
        self, method: str, path: str, headers: Mapping[str, str], body: IO[bytes], sink: IO[bytes]
    ) -> None:
        size = body.seek(0, os.SEEK_END)
        body.seek(0)
        sink.seek(0)
        sink.truncate()
        target = self._address.path.rstrip("/") + path
        headers = {**headers, "Content-Length": str(size)}
        with closing(self._connect()) as connection:
            try:
                connection.connect()
                # A refusal may cut the upload short. Its answer is still there to read.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request(
                        method, target, self._chunks(body, size, "uploading"), headers
                    )
                self._receive(connection.getresponse(), sink)
            except ssl.SSLCertVerificationError as error:
                detail = f"{self.url}: {error.verify_message}; pass its authority as ca_file"
                raise CalibdError("untrusted_certificate", detail) from error
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise self._unreachable(error) from error
            except http.client.HTTPException as error:
                raise self._unreachable(error) from error

    def _chunks(self, source: IO[bytes], size: int | None, stage: str) -> Iterator[bytes]:
        with self.bar(stage, total=size, unit="B", unit_scale=True) as bar:
            while chunk := source.read(CHUNK_BYTES):
                yield chunk
                bar.update(len(chunk))

    def _receive(self, response: http.client.HTTPResponse, sink: IO[bytes]) -> None:
        self._has_answered = True
        if response.status >= 300:
            try:
                problem = json.loads(response.read())
                raise CalibdError(problem["code"], problem["detail"], response.status)
            except (ValueError, KeyError, TypeError):
                raise self._not_calibd(response.status) from None
        sink.writelines(self._chunks(response, response.length, "downloading"))
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)

    def _unreachable(self, cause: Exception) -> CalibdError:
        detail = f"{self.url}: {cause}; start `calibd serve`, or set url or CALIBD_URL"
        return CalibdError("unreachable", detail)

    def _not_calibd(self, status: int) -> CalibdError:
        detail = f"{self.url} answered with HTTP {status} and not as calibd does"
        return CalibdError("unexpected_answer", detail, status)
