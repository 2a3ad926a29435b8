"""Choosing and opening the MLflow store. By default, runs in sibling folders share one in their parent."""

import logging
import os
import shlex
import shutil
import sqlite3
import stat
import sys
from contextlib import AbstractContextManager, closing
from functools import cache
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.files import refuse_disposable, size_of, write_file
from reelcap.base.storage import Location, folders, locate
from reelcap.base.storage.cache import cache_home
from reelcap.base.storage.s3 import S3Path
from reelcap.training.config.recipe import Recipe

OUT_TAG = "reelcap.out"
_SQLITE = "sqlite:///"
_ARTIFACT_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri", "logged_models": "artifact_location"}


def tracking_uri(recipe: Recipe, out: Location) -> str:
    """Return the store of the run or comparison in `out`. Nothing is written."""
    uri = recipe.mlflow.uri or os.environ.get("MLFLOW_TRACKING_URI") or _SQLITE + quote(str(_default_database(out)))
    if uri.startswith(_SQLITE) and not uri.startswith(f"{_SQLITE}/"):
        refuse_disposable(Path(uri.removeprefix(_SQLITE)))
        return f"{_SQLITE}{quote(str(Path.cwd()))}/{uri.removeprefix(_SQLITE)}"
    return uri


def _default_database(out: Location) -> Path:
    """Choose the database that has the folder's run, or else the one beside `out`, or else the one inside it."""
    if isinstance(out, S3Path):  # SQLite needs a disk
        folder = cache_home() / "mlflow" / out.bucket / out.key
    else:
        folder = Path(os.path.normpath(out.absolute()))
    shared, own = folder.parent / folders.MLFLOW_DATABASE, folder / folders.MLFLOW_DATABASE
    if run_id := _recorded_run(out):
        for database in (own, shared):
            if folders.has_mlflow_run(database, run_id):
                return database
    # What lies above a mounted folder, such as a container's volume, may vanish with the container.
    if not (os.path.ismount(folder) or _is_private(folder)) and _is_writable(shared) and _is_free_or_current(shared):
        return shared
    if not _is_free_or_current(own):
        raise ReelcapError(f"{own} is not a store of this MLflow version: move it away, or set mlflow.uri")
    return own


def _is_private(folder: Path) -> bool:
    """Whether it keeps out people who may enter its parent. A store holds pictures, captions and the model."""
    others = stat.S_IXGRP | stat.S_IXOTH
    return os.path.isdir(folder) and bool(folder.parent.stat().st_mode & ~folder.stat().st_mode & others)  # noqa: PTH112


def _is_writable(database: Path) -> bool:
    """SQLite writes a journal beside the database."""
    folder = next(folder for folder in database.parents if os.path.lexists(folder))
    artifacts = database.with_name(folders.MLFLOW_ARTIFACTS)
    present = [path for path in (folder, database, artifacts) if os.path.lexists(path)]
    return all(os.access(path, os.W_OK, effective_ids=True) for path in present) and not artifacts.is_file()


def _is_free_or_current(database: Path) -> bool:
    """MLflow would add its tables to another program's database, and upgrade an older store past its owner's MLflow."""
    if not os.path.lexists(database) or size_of(database) == 0:
        return True
    migrations = ScriptDirectory(str(resources.files("mlflow.store.db_migrations")))
    return folders.mlflow_schema(database) == migrations.get_current_head()


def ui_command(uri: str) -> str:
    """Return the command that opens the store in a browser, or a tracking server's address."""
    if is_server(uri):
        return uri
    beside_python = Path(sys.executable).with_name("mlflow")
    program = "mlflow" if shutil.which("mlflow") == str(beside_python) or not beside_python.exists() else beside_python
    return "MLFLOW_DISABLE_TELEMETRY=true " + shlex.join([str(program), "ui", "--backend-store-uri", uri])


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def database_of(uri: str) -> Path | None:
    """Return the file of a SQLite store, or None for any other store."""
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])) if uri.startswith(_SQLITE) else None


def connect(uri: str) -> MlflowClient:
    """Open a store. A new SQLite one appears whole, however many runs start at once or are killed."""
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it would print a traceback for each error that it raises
    # By default, a dead server holds each call for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    database = database_of(uri)
    if database and not size_of(file := database.resolve()):
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock")):
            if not size_of(file):
                write_file(file, _empty_database())
    client = MlflowClient(uri)
    if database:
        _follow_move(database)
    return client


def _follow_move(database: Path) -> None:
    """Point a store that was moved or copied at the artifacts beside it, as MLflow keeps absolute paths."""
    artifacts = database.with_name(folders.MLFLOW_ARTIFACTS)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        runs = connection.execute("SELECT run_uuid, artifact_uri FROM runs").fetchall()
        roots = {uri.removesuffix(f"/{run}/artifacts") for run, uri in runs if (artifacts / run).is_dir()}
        for old in {root for root in roots if root.startswith("file:")} - {artifacts.as_uri()}:
            for table, column in _ARTIFACT_COLUMNS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": artifacts.as_uri()},
                )


@cache
def _empty_database() -> bytes:
    with TemporaryDirectory(prefix="reelcap-") as scratch:
        database = Path(scratch, folders.MLFLOW_DATABASE)
        MlflowClient(_SQLITE + quote(str(database)))
        return database.read_bytes()


def reporting_failure(uri: str) -> AbstractContextManager[None]:
    return explained(f"cannot log to the MLflow store {uri}", "start it, or change mlflow.uri")


def reopen(client: MlflowClient, uri: str, out: Location) -> str | None:
    """Mark the folder's MLflow run as running again, and return its id.

    Returns None if the store lacks the run, if it was deleted, or if `out` is a copy of the folder that logs to it.
    """
    if (run_id := _recorded_run(out)) is None:
        return None
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    database = database_of(uri)
    came_with_the_folder = database is not None and database.resolve().parent == out.resolve()
    is_copy = not came_with_the_folder and _is_elsewhere(run_id, run.data.tags.get(OUT_TAG), out)
    if run.info.lifecycle_stage != "active" or is_copy:
        return None
    client.set_tag(run_id, OUT_TAG, str(out.absolute()))  # the folder may have moved
    client.update_run(run_id, status="RUNNING")
    return run_id


def _recorded_run(out: Location) -> str | None:
    return (folders.RUN.read(out) or folders.COMPARISON.read(out) or {}).get("mlflow_run")


def _is_elsewhere(run_id: str, address: str | None, out: Location) -> bool:
    """Whether the folder that last logged to the run is another than `out`, and is still there."""
    if not address or address.startswith("s3://") != isinstance(out, S3Path):
        return False
    try:
        return (last := locate(address)).resolve() != out.resolve() and _recorded_run(last) == run_id
    except ReelcapError:  # its bucket has gone
        return False


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    """Find or create an experiment. Raises if it was deleted, as MLflow does not free its name."""
    if not client.get_experiment_by_name(name):
        # MLflow would put a SQLite store's artifacts under whichever folder is the current one.
        database = database_of(uri)
        artifacts = database.with_name(folders.MLFLOW_ARTIFACTS).as_uri() if database else None
        try:
            # Without this tag, MLflow opens the experiment at its pages for chat applications.
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run has just created it
                raise
    found = client.get_experiment_by_name(name)
    assert found
    if found.lifecycle_stage != "active":
        raise ReelcapError(f"the experiment {name} was deleted from {uri}: set mlflow.experiment to another name")
    return found.experiment_id
