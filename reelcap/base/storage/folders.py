"""Which folders are reelcap's, and which names in them. Any other file is the user's, and is never touched."""

import json
import os
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location

MARK = {"written_by": "reelcap"}  # in every document
MLFLOW_DATABASE, MLFLOW_ARTIFACTS = "mlflow.db", "mlflow-artifacts"


@dataclass(frozen=True)
class FolderKind:
    """A folder is of this kind if reelcap wrote its JSON document. The document's name alone proves nothing."""

    name: str
    document: str
    fields: tuple[str, ...]  # these identify a document from before MARK
    contents: tuple[str, ...]  # glob patterns for everything else that reelcap writes directly in the folder

    def read(self, folder: Location) -> dict[str, Any] | None:
        """Return the document's fields, or None if it is missing, damaged or someone else's."""
        path = folder / self.document
        try:
            found = json.loads(path.read_bytes()) if path.is_file() else None
        except (OSError, ValueError, RecursionError):
            return None
        if not isinstance(found, dict) or type(found.get("format_version")) is not int:
            return None
        return found if MARK.items() <= found.items() or found.keys() >= set(self.fields) else None

    def recognises(self, folder: Location) -> bool:
        return self.read(folder) is not None

    def owns(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in (self.document, *self.contents))

    def own_paths(self, folder: Location) -> list[Location]:
        """List the entries whose names this kind uses, the document first."""
        try:
            found = [path for path in folder.iterdir() if self.owns(path.name)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(found, key=lambda path: (path.name != self.document, path.name))

    def check_output(self, folder: Location) -> None:
        """Raise unless `folder` is of this kind already, or holds none of the names that this kind uses."""
        if not self.recognises(folder) and (clashes := self.own_paths(folder)):
            raise ReelcapError(
                f"{folder} already holds {clashes[0].name}, which is not from this {self.name}: choose another --out"
            )


_ENCODERS = ("encoder.safetensors", "motion.safetensors")
_RANKS = ("", *("-" + "[0-9]" * digits for digits in range(1, 6)))
FROZEN_WEIGHTS = "frozen.safetensors"
_TEXT = ("tokenizer.model", "source-tokenizer.model", "tokenizer.json", "processor-*", "frequencies.json")

# The files of a shard folder. {} stands for a shard's name or, in a tokenizer's, a language.
MANIFEST, LEFT_OUT, TOKENIZER = "manifest.json", "left-out.jsonl", "tokenizer.{}.model"
TAR, INDEX, CAPTIONS, PREVIEWS = "{}.tar", "index/{}.json", "captions/{}.jsonl", "previews/{}.zip"
BUILD_STATE = "receipts"
_SAMPLES = (
    *(name.format("*").partition("/")[0] for name in (MANIFEST, LEFT_OUT, TOKENIZER, TAR, INDEX, CAPTIONS, PREVIEWS)),
    *_ENCODERS,
)

SHARDS = FolderKind("build", "build.json", ("visual", "vocab_size"), (*_SAMPLES, BUILD_STATE))
TRANSLATED_SHARDS = FolderKind(
    "translation", "translation.json", ("source_fingerprint", "translator_identity"), (*_SAMPLES, "translations")
)
FOLD = FolderKind("fold", "fold.json", ("source_fingerprint", "folds"), _SAMPLES)
RUN = FolderKind(
    "run",
    "run.json",
    ("recipe", "data_fingerprint"),
    ("model", "stages", "checkpoints", "journal", "consensus", "statistics", "traces", FROZEN_WEIGHTS, *_TEXT),
)
MODEL = FolderKind("model", "config.json", ("model", "visual", "decode"), ("model.safetensors", *_ENCODERS, *_TEXT))
CHECKPOINT = FolderKind(
    "checkpoint",
    "checkpoint.json",
    ("step", "reward_bests"),
    (*(f"{part}{rank}.safetensors" for part in ("weights", "optimizer") for rank in _RANKS), ".*.partial"),
)
COMPARISON = FolderKind("comparison", "comparison.json", ("mlflow_run",), ())
OUTCOME = FolderKind("comparison", "outcome.json", ("question", "outcome"), ())  # of one variant and seed
KINDS = SHARDS, TRANSLATED_SHARDS, FOLD, RUN, MODEL, CHECKPOINT, COMPARISON, OUTCOME


def reelcap_names(folder: Path, names: Collection[str]) -> set[str]:
    """Select those of a folder's entries that are reelcap's output."""
    kinds = [kind for kind in KINDS if kind.document in names and kind.recognises(folder)]
    own = {name for kind in kinds for name in names if kind.owns(name)}
    if MLFLOW_DATABASE in names and mlflow_schema(folder / MLFLOW_DATABASE):
        own |= {MLFLOW_DATABASE, MLFLOW_ARTIFACTS}
    return own


def mlflow_schema(database: Path) -> str | None:
    """Return the schema version of a SQLite MLflow store, or None for any other file."""
    return _select(database, "SELECT version_num FROM alembic_version WHERE (SELECT count(run_uuid) FROM runs) >= 0")


def has_mlflow_run(database: Path, run_id: str) -> bool:
    return _select(database, "SELECT run_uuid FROM runs WHERE run_uuid = ?", run_id) is not None


def _select(database: Path, query: str, *values: str) -> str | None:
    """Ask SQLite itself, as MLflow adds its tables to any database that it opens."""
    if not os.path.isfile(database):  # noqa: PTH113 (Path's raises in a folder that may not be searched)
        return None
    try:
        # Not read-only, as the first reader after a killed writer has to roll its transaction back.
        with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as connection:
            return next(connection.execute(query, values), (None,))[0]
    except sqlite3.DatabaseError:
        return None
