"""The files that a run logs to MLflow: a table with pictures for each validation, and its best model."""

import json
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS
from PIL import Image

from reelcap import __version__
from reelcap.base.storage import Location
from reelcap.base.storage.folders import MODEL
from reelcap.datasets.examples import validation_examples
from reelcap.datasets.shards.previews import SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.training.run.validation import SHOWN_CAPTIONS
from reelcap.training.tracking.events import ValidationEvent

LISTED_TABLES = 80  # MLflow draws as tables the files that the tag lists. Some servers cut it at 5,000 characters
_TABLES, _PICTURES = "samples", "table_images/samples"
_PICTURE_FRAMES = 4
MODEL_NAME = "model"


def example_pictures(card: ModelCard, shards: ShardFolder) -> dict[str, Image.Image]:
    """A few frames of each validation example, two by two, as MLflow draws a table's pictures square."""
    pictures = {}
    for example, address in validation_examples(shards, card.task)[:SHOWN_CAPTIONS]:
        if not (preview := shards.preview(*address)):
            return {}
        frames = preview_frames(preview, _PICTURE_FRAMES)
        across = min(2, len(frames))
        picture = pictures[example.id] = Image.new("RGB", (across * SIDE, -(-len(frames) // 2) * SIDE), "white")
        for at, frame in enumerate(frames):
            picture.paste(frame, (at % 2 * SIDE, at // 2 * SIDE))
    return pictures


class SampleTables:
    """`log_table` would store the pictures again with every table, and list them all in one tag of limited length."""

    def __init__(self, client: MlflowClient, run_id: str, pictures: dict[str, Image.Image]) -> None:
        self._client, self._run_id, self._pictures = client, run_id, pictures
        self._stored = {file.path for file in client.list_artifacts(run_id, _TABLES)}

    def log(self, events: list[ValidationEvent]) -> None:
        """Store the tables that are missing. After a failure it is safe to call again."""
        for event in events:
            if (path := f"{_TABLES}/step-{event.validated.step:09d}.json") not in self._stored:
                self._client.log_dict(self._run_id, self._table(event), path)
                self._stored.add(path)
        self._list_latest()

    def _table(self, event: ValidationEvent) -> dict[str, object]:
        """In the form of pandas' `to_json(orient="split")`, which MLflow reads."""
        rows = [
            {
                "id": example.id,
                **({"picture": self._picture_cells[example.id]} if self._pictures else {}),
                "caption": example.caption,
                "references": "\n".join(example.references),
                "step": event.validated.step,
                "stage": event.validated.stage,
            }
            for example in event.examples
        ]
        return {"columns": list(rows[0]) if rows else [], "data": [list(row.values()) for row in rows]}

    @cached_property
    def _picture_cells(self) -> dict[str, dict[str, str]]:
        """Store the pictures, and return for each clip the cell that shows it."""
        cells = {}
        with TemporaryDirectory(prefix="reelcap-") as scratch:
            for number, (clip, picture) in enumerate(self._pictures.items()):
                picture.save(Path(scratch, f"{number}.png"))
                path = f"{_PICTURES}/{number}.png"
                cells[clip] = {"type": "image", "filepath": path, "compressed_filepath": path}
            self._client.log_artifacts(self._run_id, scratch, _PICTURES)
        return cells

    def _list_latest(self) -> None:
        try:
            listed = json.loads(self._client.get_run(self._run_id).data.tags.get(MLFLOW_LOGGED_ARTIFACTS, "[]"))
        except ValueError:  # `log_table` has outgrown the tag
            listed = []
        others = [entry for entry in listed if entry["path"] not in self._stored]
        latest = [{"path": path, "type": "table"} for path in sorted(self._stored)[-LISTED_TABLES:]]
        self._client.set_tag(self._run_id, MLFLOW_LOGGED_ARTIFACTS, json.dumps(others + latest))


def log_model(client: MlflowClient, run_id: str, folder: Location, step: int) -> None:
    """Log a model folder and the name of the module that loads it as runs:/RUN_ID/model, unless the run has one."""
    from mlflow import pyfunc
    from mlflow.models import Model

    run = client.get_run(run_id)
    if run.outputs and run.outputs.model_outputs:
        return
    logged = client.create_logged_model(run.info.experiment_id, MODEL_NAME, source_run_id=run_id)
    with TemporaryDirectory(prefix="reelcap-") as scratch:
        (staged := Path(scratch, MODEL_NAME)).mkdir()
        for file in MODEL.own_paths(folder):  # not the notes that a user keeps there
            if isinstance(file, Path):
                (staged / file.name).symlink_to(file.absolute())
            else:
                (staged / file.name).write_bytes(file.read_bytes())
        pyfunc.save_model(
            saved := str(Path(scratch, "saved")),
            loader_module="reelcap.mlflow_model",
            data_path=str(staged),
            pip_requirements=[f"reelcap>={__version__}"],
            mlflow_model=Model(run_id=run_id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, saved)
    client.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
