"""Google Cloud Storage. An object's version is its generation, which only new content changes."""

import datetime
import http.client
from dataclasses import dataclass

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, from_http_response
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from shardwright.storage.bucket import CONNECTIONS, Fetched, KeyPage, StoreBucket, Upload, request
from shardwright.storage.paths import File
from shardwright.storage.retries import TIMEOUTS

_ONCE = {"retry": None, "timeout": TIMEOUTS}
_LISTED = "items(name,size,updated,generation),prefixes,nextPageToken"
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
_BROKEN_CONNECTION = (
    *(requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError),
    *(urllib3.exceptions.HTTPError, http.client.HTTPException, ConnectionError),
    *(TransportError, DataCorruption),
)


class GcsBucket(StoreBucket):
    def __init__(self, name: str, emulator: str | None) -> None:
        super().__init__("gs", name)
        try:
            self._client = Client(
                None,
                AnonymousCredentials() if emulator else None,
                client_options={"api_endpoint": emulator},
            )
        except GoogleAuthError as error:
            raise OSError(f"no credentials for {self.root}: {error}".rstrip(".")) from error
        # For its traces, the client would ask about the bucket in a thread with its own retries.
        self._client._bucket_metadata_cache = None
        # The client would keep 10 connections.
        for adapter in self._client._http.adapters.values():
            adapter.init_poolmanager(10, CONNECTIONS)
        self._blob = self._client.bucket(name).blob

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, GoogleAPICallError):
            return error.code or 400
        if isinstance(error, InvalidResponse):
            return error.response.status_code
        if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in str(error):
            return 400
        if isinstance(error, _BROKEN_CONNECTION) or getattr(error, "retryable", False):
            return 503
        return 401 if isinstance(error, GoogleAuthError) else None

    @request
    def stat(self, key: str) -> File:
        blob = self._blob(key)
        blob.reload(**_ONCE)
        return self._file(blob)

    @request
    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> KeyPage:
        blobs = self._client.list_blobs(
            self.name,
            prefix=prefix,
            delimiter=delimiter or None,
            page_size=size,
            page_token=token,
            fields=_LISTED,
            **_ONCE,
        )
        page = next(blobs.pages)
        return KeyPage(
            [self._file(blob) for blob in page], list(page.prefixes), blobs.next_page_token
        )

    @request
    def fetch(self, key: str, start: int, stop: int | None) -> Fetched:
        span = {} if stop is None else {"start": start, "end": stop - 1, "checksum": None}
        blob = self._blob(key)
        data = blob.download_as_bytes(raw_download=True, **span, **_ONCE)
        return Fetched(data, str(blob.generation or ""))

    @request
    def write(self, key: str, data: bytes, if_version: str | None = None) -> None:
        generation = None if if_version is None else int(if_version or 0)
        self._blob(key).upload_from_string(
            data, "application/octet-stream", if_generation_match=generation, **_ONCE
        )

    @request
    def upload(self, key: str) -> Upload:
        session = self._blob(key).create_resumable_upload_session(checksum=None, **_ONCE)
        return _Upload(self, key, session)

    @request
    def send_part(self, key: str, session: str, data: bytes, start: int, last: bool) -> None:
        """The store ignores bytes that it has, so a part can be sent again from its start."""
        stop = start + len(data)
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{stop if last else '*'}"}
        answer = self._client._http.put(session, data, headers=headers, timeout=TIMEOUTS)
        if not answer.ok:
            raise from_http_response(answer)
        if answer.status_code == 308 and (
            last or answer.headers.get("Range") != f"bytes=0-{stop - 1}"
        ):
            raise ConnectionError("it kept only some of an upload")

    @request
    def copy(self, key: str, target: str) -> None:
        source, copy = self._blob(key), self._blob(target)
        token = None
        while token := copy.rewrite(source, token, **_ONCE)[0]:
            pass

    @request
    def delete(self, key: str) -> None:
        self._blob(key).delete(**_ONCE)

    def _file(self, blob: Blob) -> File:
        modified_ns = (blob.updated - _EPOCH) // datetime.timedelta(microseconds=1) * 1000
        return File(self.root + blob.name, blob.size, modified_ns, str(blob.generation or ""))


@dataclass
class _Upload:
    bucket: GcsBucket
    key: str
    session: str
    sent: int = 0

    def send(self, data: bytes, last: bool) -> None:
        self.bucket.send_part(self.key, self.session, data, self.sent, last)
        self.sent += len(data)

    def abort(self) -> None:
        """An unfinished session is neither listed nor billed, and expires in a week."""
