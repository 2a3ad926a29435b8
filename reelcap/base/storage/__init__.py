"""Where shards, runs and models live: on a path, or under s3://."""

import re
from os import PathLike, fspath
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.storage.s3 import S3Path

Location = Path | S3Path
Address = str | PathLike[str] | S3Path

_URL = re.compile(r"(s3):/+(.*)|([a-z][a-z0-9]+)://.*", re.IGNORECASE)  # a Path keeps only one slash of s3://


def locate(address: Address) -> Location:
    """Return the path or S3 path at an address. Raises ReelcapError for another scheme, or an unreachable bucket."""
    if isinstance(address, S3Path):
        return address
    if not (url := _URL.fullmatch(fspath(address))):
        return Path(address)
    if not url[1]:
        raise ReelcapError(f"cannot use {address}: give a path that every node sees, or s3://BUCKET/FOLDER")
    parts = [part for part in url[2].split("/") if part]
    if not parts or "::" in url[2]:  # fsspec chains addresses with ::
        raise ReelcapError(f"cannot use {address}: name a bucket and a folder without ::, as in s3://BUCKET/FOLDER")
    path = S3Path(f"s3://{'/'.join(parts)}")
    path.fs.check_bucket(path.bucket, prefix="".join(f"{part}/" for part in parts[1:]))
    return path
