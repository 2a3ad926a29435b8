"""Writing and checking files, on a path or on S3."""

from reelcap.base.files.atomic import (
    guarding_writes,
    remove_own_files,
    settle_replacement,
    staged_file,
    staged_folder,
    write_file,
)
from reelcap.base.files.documents import DamagedDocument, Document
from reelcap.base.files.hashes import has_sha256, sha256_of, size_of
from reelcap.base.files.locks import exclusive, refuse_disposable
from reelcap.base.files.outputs import output_file, write_result

__all__ = [
    "DamagedDocument",
    "Document",
    "exclusive",
    "guarding_writes",
    "has_sha256",
    "output_file",
    "refuse_disposable",
    "remove_own_files",
    "settle_replacement",
    "sha256_of",
    "size_of",
    "staged_file",
    "staged_folder",
    "write_file",
    "write_result",
]
