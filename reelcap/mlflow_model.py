"""A model folder as an MLflow model. Logged models name this module, so it keeps its name and `_load_pyfunc`."""

from pathlib import Path
from typing import Any

import pandas

from reelcap.base.errors import ReelcapError
from reelcap.inference.captioning import CaptionModel
from reelcap.inference.translation import TranslationModel
from reelcap.models.card import ModelCard


class Predictor:
    """Takes a path, a list of paths, or a table with the column `media` and, to translate, `text`."""

    def __init__(self, folder: Path) -> None:
        self.model = TranslationModel(folder) if ModelCard.load(folder).task.translates else CaptionModel(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[str]:
        if isinstance(model_input, dict):
            model_input = {name: pandas.Series(values) for name, values in model_input.items()}
        table = pandas.DataFrame([model_input] if isinstance(model_input, str | Path) else model_input)
        if table.empty:
            return []
        translates = isinstance(self.model, TranslationModel)
        wanted = "text" if translates else "media"
        columns = {name: list(map(str, table[name])) for name in table}
        if len(columns) == 1 and wanted not in columns:
            columns = {wanted: columns.popitem()[1]}
        if wanted not in columns:
            raise ReelcapError(f"the table needs a column named {wanted}")
        if isinstance(self.model, TranslationModel):
            return self.model.translate(columns["text"], columns.get("media"))
        return self.model.caption(columns["media"])


def _load_pyfunc(data_path: str) -> Predictor:
    return Predictor(Path(data_path))
