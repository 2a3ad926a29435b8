"""The part of pathlib that reelcap needs, for S3. An outage is waited out, and never taken for a missing file."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from reelcap.base.errors import ReelcapError

PATIENCE_SECONDS = 600
CONNECTIONS = 32
_SETTINGS = "check the bucket's name, AWS_ENDPOINT_URL and the AWS credentials"
_STALLED = ("RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete")  # AWS gives these status 400
Result = TypeVar("Result")


class Overtaken(Exception):
    """An object changed before a conditional write."""


@cache
def client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"total_max_attempts": 1}
    return boto3.Session().client(
        "s3", config=Config(connect_timeout=5, read_timeout=20, retries=retries, max_pool_connections=CONNECTIONS)
    )


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self._prefix + name)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder exists once it holds an object."""

    def check_bucket(self) -> None:
        try:
            self._patiently(lambda: client().list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, MaxKeys=1), 2)
        except FileNotFoundError:
            raise ReelcapError(f"there is no bucket {self.bucket}: create it, or {_SETTINGS}") from None

    def size(self) -> int | None:
        try:
            return self._patiently(lambda: client().head_object(**self._object))["ContentLength"] if self.key else None
        except FileNotFoundError:
            return None

    def is_file(self) -> bool:
        return self.size() is not None

    def is_dir(self) -> bool:
        return next(self.iterdir(), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["S3Path"]:
        """Found through the objects below, as some servers go on listing a folder that was emptied."""
        seen = set()
        for file in self._list():
            if (name := file.key.removeprefix(self._prefix).partition("/")[0]) not in seen:
                seen.add(name)
                yield self / name

    def glob(self, pattern: str) -> Iterator["S3Path"]:
        return (child for child in self.iterdir() if fnmatchcase(child.name, pattern))

    def read_bytes(self, start: int = 0, end: int | None = None) -> bytes:
        span = {} if end is None else {"Range": f"bytes={start}-{end - 1}"}
        return self._patiently(lambda: client().get_object(**self._object, **span)["Body"].read())

    def read_with_version(self) -> tuple[bytes, str]:
        def read() -> tuple[bytes, str]:
            answer = client().get_object(**self._object)
            return answer["Body"].read(), answer["ETag"]

        return self._patiently(read)

    def sha256(self) -> str:
        def read() -> str:
            digest = hashlib.sha256()
            for chunk in client().get_object(**self._object)["Body"].iter_chunks(1 << 20):
                digest.update(chunk)
            return digest.hexdigest()

        return self._patiently(read)

    def write_if(self, data: bytes, version: str | None) -> None:
        """Replace that version of the object or, with None, create it. Otherwise raise Overtaken."""
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        self._patiently(lambda: client().put_object(**self._object, Body=data, **condition))

    def upload(self, file: Path) -> None:
        def send() -> None:
            with file.open("rb") as stream:
                client().upload_fileobj(stream, self.bucket, self.key)

        self._patiently(send)

    def unlink(self, missing_ok: bool = True) -> None:
        self._patiently(lambda: client().delete_object(**self._object))

    @property
    def _object(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key}

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _list(self) -> Iterator["S3Path"]:
        options = {"Bucket": self.bucket, "Prefix": self._prefix}
        while True:
            page = self._patiently(lambda: client().list_objects_v2(**options))
            keys = [file["Key"] for file in page.get("Contents", [])]
            yield from (S3Path(self.bucket, key) for key in keys if not key.endswith("/"))
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _patiently(self, call: Callable[[], Result], seconds: float | None = None) -> Result:
        """boto3's own retries give up within seconds, and do not cover a body that breaks off."""
        from botocore import exceptions

        passing = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        deadline, pause = time.monotonic() + (seconds or PATIENCE_SECONDS), 0.1
        while True:
            try:
                return call()
            except (exceptions.BotoCoreError, exceptions.ClientError) as error:
                answered = isinstance(error, exceptions.ClientError)
                status = error.response["ResponseMetadata"]["HTTPStatusCode"] if answered else 0
                if status in (404, 416):
                    raise FileNotFoundError(f"{self} does not exist, or is cut short") from None
                if status in (409, 412):
                    raise Overtaken from None
                stalled = answered and error.response.get("Error", {}).get("Code") in _STALLED
                may_pass = isinstance(error, passing) or stalled or status in (408, 429) or status >= 500
                if time.monotonic() > deadline or not may_pass:
                    raise ReelcapError(f"cannot use {self}: {' '.join(str(error).split())}; {_SETTINGS}") from None
            time.sleep(pause)
            pause = min(2 * pause, 3)
