"""Starting a run from a trained model: its settings, its vocabulary with room for new words, and its weights."""

from collections.abc import Mapping
from typing import Any

import torch

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location, locate
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.inference.model_folder import Model, ModelCard, read_card
from reelcap.models.captioner.base import ModelConfig, Vocabulary
from reelcap.models.captioner.policy import Network
from reelcap.models.tuning import load_merged_weights, merged_weights
from reelcap.training.config.recipe import Recipe

_REMEDY = "use the recipe finetune, and set no model key that changes a shape"
_CPU = torch.device("cpu")


def inherited_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `model` group of a recipe that has `start_from`: the folder's, under the keys that the recipe gives."""
    settings, own = read_card(locate(str(fields["start_from"]))).model.model_dump(), fields.get("model") or {}
    if not isinstance(own, dict) or any(
        own.get(key, settings.get(key)) != settings.get(key) for key in ("name", "language")
    ):
        raise ReelcapError(f"{fields['start_from']} is a {settings['name']} model that is not the recipe's: {_REMEDY}")
    return settings | own


def starting_folder(recipe: Recipe) -> Location | None:
    return locate(recipe.start_from) if recipe.start_from else None


def continued_card(card: ModelCard, folder: Location, data: Location) -> ModelCard:
    """`card`, with what the weights in `folder` are bound to."""
    start = read_card(folder)
    if card.model.looks and not _can_continue(start.visual, card.visual):
        raise ReelcapError(
            f"{folder} needs shards built with {start.visual.describe()}; {data} has "
            f"{card.visual.difference_from(start.visual)}"
        )
    shapes, trained = (_shapes(model, start) for model in (card.model, start.model))
    if misfits := dict(shapes.items() ^ trained.items()):
        raise ReelcapError(f"the recipe's model keys do not fit {folder}'s weights, such as {min(misfits)}: {_REMEDY}")
    return card.model_copy(update={"tags": start.tags})


def _shapes(config: ModelConfig, start: ModelCard) -> dict[str, torch.Size]:
    with torch.device("meta"):
        network = Network(
            config, Vocabulary(8, 2, 3, (), 8, start.language), start.visual.model_copy(update={"store": "features"})
        )
    return {name: weight.shape for name, weight in network.state_dict().items()}


def _can_continue(start: VisualSpec, data: VisualSpec) -> bool:
    """The number of frames may differ, and a model that was trained on features may go on with frames."""
    same = start.encoder == data.encoder and start.motion == data.motion
    return same and (start.store == data.store or start.store == "features")


def load_trained_weights(model: Model, folder: Location) -> None:
    """A token that the old vocabulary lacks keeps its new rows."""
    start = Model.load(folder, _CPU)
    vocabularies = [(start.tokenizer, model.tokenizer)]
    if start.source_tokenizer and model.source_tokenizer:
        vocabularies.append((start.source_tokenizer, model.source_tokenizer))
    trained, weights = start.network.state_dict(), merged_weights(model.network)
    for name, old in trained.items():
        new = weights[name]
        if old.shape == new.shape:
            new.copy_(old)
            continue
        fitting = (pair for pair in vocabularies if tuple(map(len, pair)) == (len(old), len(new)))
        old_rows, new_rows = _shared_tokens(*next(fitting))
        # As an average token to begin with, a new one disturbs nothing.
        new.copy_(old.mean(0) + 0.1 * new)
        new[new_rows] = old[old_rows]
    load_merged_weights(model.network, weights)


def _shared_tokens(old: Tokenizer, new: Tokenizer) -> tuple[list[int], list[int]]:
    numbers = {piece: token for token, piece in enumerate(new.pieces())}
    shared = {token: numbers[piece] for token, piece in enumerate(old.pieces()) if piece in numbers}
    return list(shared), list(shared.values())
