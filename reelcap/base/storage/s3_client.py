"""s3fs, with every request retried until an outage is over. Only a command that uses S3 imports this."""

import asyncio
import io
import time
from typing import Any

from aiohttp import ClientPayloadError
from botocore import exceptions
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.s3 import CONNECTIONS

RETRY_SECONDS, FIRST_CONTACT_SECONDS, LONGEST_PAUSE_SECONDS = 600, 2, 3
READ_AHEAD_BYTES = 8 << 20  # in an open file
REMEDY = "check the bucket's name, AWS_ENDPOINT_URL and the AWS credentials"

_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    ClientPayloadError,
    TimeoutError,
)
_STALLED = ("RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete")  # AWS gives these status 400


class _Body(io.BytesIO):
    """A response that has arrived whole."""

    async def read(self) -> bytes:  # type: ignore[override]
        return self.getvalue()


class RetryingS3(S3FileSystem):
    """s3fs's own retries give up within seconds, and do not cover a refused connection.

    A request raises FileNotFoundError for a missing object or byte range, FileExistsError if its condition on the
    object's version fails, and ReelcapError for anything else.
    """

    retries = 1

    def request(self, method: str, **parameters: Any) -> Any:
        """Call a method of the S3 API, such as `put_object`."""
        return self.call_s3(method, **parameters)

    def check_bucket(self, bucket: str, prefix: str) -> None:
        """Raise ReelcapError at once if the server does not answer, which later requests would take for an outage."""
        try:
            self.request("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1, seconds=FIRST_CONTACT_SECONDS)
        except FileNotFoundError:
            raise ReelcapError(f"there is no bucket {bucket}: create it, or {REMEDY}") from None

    async def _call_s3(self, method: str, *defaults: Any, seconds: float | None = None, **parameters: Any) -> Any:
        """s3fs sends every request through here, including each part of an upload and each page of a listing."""
        address = f"s3://{parameters['Bucket']}/{parameters.get('Key') or parameters.get('Prefix', '')}"
        deadline, pause = time.monotonic() + (seconds or RETRY_SECONDS), 0.1
        while True:
            try:
                response = await super()._call_s3(method, *defaults, **parameters)
                if "Body" in response:  # read here, so that a body that breaks off is asked for again
                    async with response["Body"] as stream:
                        response["Body"] = _Body(await stream.read())
                return response
            except (OSError, exceptions.BotoCoreError, ClientPayloadError) as raised:
                error = raised.__cause__ if isinstance(raised.__cause__, exceptions.ClientError) else raised
                if not _is_transient(error) or time.monotonic() > deadline:
                    raise _final_error(error, address) from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    call_s3 = sync_wrapper(_call_s3)  # an open file uploads its parts through this, which s3fs binds to its own method


def s3_client() -> RetryingS3:
    """Return the client that this process's threads share. It caches no listing, since other nodes write too."""
    config = {"connect_timeout": 5, "read_timeout": 20, "max_pool_connections": CONNECTIONS}
    no_retries = {"retries": {"total_max_attempts": 1}}
    return RetryingS3(use_listings_cache=False, default_block_size=READ_AHEAD_BYTES, config_kwargs=config | no_retries)


def _status(error: Exception) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, exceptions.ClientError) else 0


def _is_transient(error: Exception) -> bool:
    if not isinstance(error, exceptions.ClientError):
        return isinstance(error, _NETWORK_ERRORS)
    return _status(error) >= 500 or _status(error) in (408, 429) or error.response["Error"].get("Code") in _STALLED


def _final_error(error: Exception, address: str) -> Exception:
    if _status(error) in (404, 416):
        return FileNotFoundError(f"{address} does not exist, or is cut short")
    if _status(error) in (409, 412):
        return FileExistsError(f"{address} was changed by another program")
    return ReelcapError(f"cannot use {address}: {' '.join(str(error).split())}; {REMEDY}")
