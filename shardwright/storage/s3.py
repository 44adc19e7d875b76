"""Amazon S3 and stores like it. An object's version is its ETag."""

import contextlib
import os
import uuid
from collections.abc import Callable
from typing import Any

import boto3
import botocore
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from shardwright.errors import is_passing
from shardwright.storage.bucket import CONNECTIONS, Fetched, KeyPage, StoreBucket, Upload, request
from shardwright.storage.paths import File
from shardwright.storage.retries import TIMEOUTS

_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict")
"""Sent with a status that does not say so."""
_COPYING = TransferConfig(multipart_threshold=4 << 30, multipart_chunksize=512 << 20)
"""One request copies at most 5 GB."""


class S3Bucket(StoreBucket):
    def __init__(self, name: str, endpoint: str | None) -> None:
        super().__init__("s3", name)
        self._endpoint = endpoint
        try:
            session = boto3.session.Session(region_name=os.environ.get("AWS_REGION"))
            config = Config(
                # A public bucket needs no credentials.
                signature_version=None if session.get_credentials() else botocore.UNSIGNED,
                retries={"total_max_attempts": 1},
                connect_timeout=TIMEOUTS[0],
                read_timeout=TIMEOUTS[1],
                max_pool_connections=CONNECTIONS,
                # Many other stores refuse Amazon's newer checksums.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            self._client = session.client("s3", endpoint_url=endpoint, config=config)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise OSError(f"cannot connect to {self.root}: {error}") from error

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, exceptions.ClientError):
            passing = error.response.get("Error", {}).get("Code") in _PASSING_CODES
            return 503 if passing else error.response["ResponseMetadata"]["HTTPStatusCode"]
        if isinstance(error, _BROKEN_CONNECTION) and "CERTIFICATE" not in str(error):
            return 503
        return 400 if isinstance(error, exceptions.BotoCoreError) else None

    @request
    def call(self, key: str, operation: str, arguments: dict[str, Any]) -> Any:
        return getattr(self._client, operation)(Bucket=self.name, Key=key, **arguments)

    @request
    def stat(self, key: str) -> File:
        found = self._client.head_object(Bucket=self.name, Key=key)
        return self._file(key, found["ContentLength"], found)

    @request
    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> KeyPage:
        given = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        found = self._client.list_objects_v2(
            Bucket=self.name, MaxKeys=size, **{name: one for name, one in given.items() if one}
        )
        return KeyPage(
            [self._file(one["Key"], one["Size"], one) for one in found.get("Contents", ())],
            [one["Prefix"] for one in found.get("CommonPrefixes", ())],
            found.get("NextContinuationToken"),
        )

    @request
    def fetch(self, key: str, start: int, stop: int | None) -> Fetched:
        span = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
        found = self._client.get_object(Bucket=self.name, Key=key, **span)
        return Fetched(found["Body"].read(), found.get("ETag", "").strip('"'))

    @request
    def write(self, key: str, data: bytes, if_version: str | None = None) -> None:
        condition = {"IfMatch": f'"{if_version}"'} if if_version else {"IfNoneMatch": "*"}
        self._client.put_object(
            Bucket=self.name, Key=key, Body=data, **({} if if_version is None else condition)
        )

    def upload(self, key: str) -> Upload:
        return _Upload(self, key)

    @request
    def copy(self, key: str, target: str) -> None:
        self._client.copy({"Bucket": self.name, "Key": key}, self.name, target, Config=_COPYING)

    @request
    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self.name, Key=key)

    def abort_uploads(self, prefix: str, is_dead: Callable[[str], bool]) -> None:
        after: dict[str, str] | None = {}
        try:
            while after is not None:
                uploads, after = self.uploads(prefix, after)
                for key, upload in uploads:
                    if key.startswith(prefix) and is_dead(key):
                        with contextlib.suppress(FileNotFoundError):
                            self.call(key, "abort_multipart_upload", {"UploadId": upload})
        except OSError as error:
            # Credentials that may write need not be allowed this, and a run does not depend on it.
            if is_passing(error):
                raise

    @request
    def uploads(
        self, prefix: str, after: dict[str, str]
    ) -> tuple[list[tuple[str, str]], dict[str, str] | None]:
        """A page of unfinished ones. MinIO finds none by a prefix, so it is asked for all."""
        below = {} if self._endpoint else {"Prefix": prefix}
        found = self._client.list_multipart_uploads(Bucket=self.name, **below, **after)
        following = {name: found.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}
        uploads = [(one["Key"], one["UploadId"]) for one in found.get("Uploads", ())]
        return uploads, following if found.get("IsTruncated") and following != after else None

    def _file(self, key: str, size: int, found: dict[str, Any]) -> File:
        # MinIO and Ceph list milliseconds, but give whole seconds for a single object.
        seconds = int(found["LastModified"].timestamp())
        return File(self.root + key, size, seconds * 10**9, found.get("ETag", "").strip('"'))


class _Upload:
    def __init__(self, bucket: S3Bucket, key: str) -> None:
        self._bucket, self._key, self._mark = bucket, key, uuid.uuid4().hex
        begun = bucket.call(key, "create_multipart_upload", {"Metadata": {"upload": self._mark}})
        self._id = begun["UploadId"]
        self._parts: list[dict[str, Any]] = []

    def send(self, data: bytes, last: bool) -> None:
        number = len(self._parts) + 1
        sent = self._call("upload_part", PartNumber=number, Body=data)
        self._parts.append({"PartNumber": number, "ETag": sent["ETag"]})
        if last:
            self._complete()

    def abort(self) -> None:
        self._call("abort_multipart_upload")

    def _complete(self) -> None:
        try:
            self._call("complete_multipart_upload", MultipartUpload={"Parts": self._parts})
        except FileNotFoundError:
            # The upload is gone, as it is when only the answer to our first try was lost.
            metadata = self._bucket.call(self._key, "head_object", {})["Metadata"]
            if self._mark not in metadata.values():
                raise

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._bucket.call(self._key, operation, {"UploadId": self._id, **arguments})
