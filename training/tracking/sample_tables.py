"""Logging each validation's examples to MLflow, as a table with pictures.

`log_table` would store the pictures again with every table, and list every table in one tag of limited length.
"""

import json
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS
from PIL import Image

from reelcap.datasets.examples import validation_examples
from reelcap.datasets.shards.previews import SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.training.run.validation import SHOWN_CAPTIONS
from reelcap.training.tracking.events import Checked

LISTED_TABLES = 80  # MLflow draws as tables the files that the tag lists. Some servers cut it at 5,000 characters
_TABLES, _PICTURES = "samples", "table_images/samples"
_PICTURE_FRAMES = 4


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
    def __init__(self, client: MlflowClient, run_id: str, pictures: dict[str, Image.Image]) -> None:
        self._client, self._run_id, self._pictures = client, run_id, pictures
        self._stored = {file.path for file in client.list_artifacts(run_id, _TABLES)}

    def log(self, events: list[Checked]) -> None:
        """Store the tables that are missing. After a failure it is safe to call again."""
        for event in events:
            if (path := f"{_TABLES}/step-{event.validated.step:09d}.json") not in self._stored:
                self._client.log_dict(self._run_id, self._table(event), path)
                self._stored.add(path)
        self._list_latest()

    def _table(self, event: Checked) -> dict[str, object]:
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
