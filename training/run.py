"""A run's folder. Preparing it finds every mistake that can be known before a cluster starts."""

from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

import torch

from reelcap.datasets.clips import canonical_lang
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.tokenizer import END, UNKNOWN, Tokenizer
from reelcap.errors import ReelcapError
from reelcap.files import Document
from reelcap.models.weights import load_weights
from reelcap.training.checkpoints import Checkpoints, Position
from reelcap.training.journal import Journal
from reelcap.training.model_folder import TOKENIZER, Model, ModelCard
from reelcap.training.prediction import stored_visuals
from reelcap.training.recipe import Recipe

# Changing these does not change what is being trained, so a run may resume with other values.
HARMLESS_KEYS = ("cluster.", "checkpoint.", "mlflow.", "precision")
JOURNAL = "journal.jsonl"
_CLIPS_FOR_STATISTICS = {"features": 1024, "frames": 32}
_CAPTIONS_FOR_STATISTICS = 5000


class RunRecord(Document):
    FILE: ClassVar[str] = "run.json"
    KIND: ClassVar[str] = "run folder"

    recipe: Recipe
    data_fingerprint: str
    mlflow_run: str | None = None


@dataclass(frozen=True)
class Run:
    """All that a worker needs to be told."""

    recipe: Recipe
    data: Path
    out: Path
    card: ModelCard

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.out / "checkpoints", self.recipe.checkpoint.keep)

    @property
    def journal(self) -> Journal:
        return Journal(self.out / JOURNAL)

    @property
    def total_steps(self) -> int:
        return sum(stage.steps for stage in self.recipe.stages().values())

    def stage_steps(self) -> dict[str, range]:
        """The steps of each stage, counted from 0 through all stages."""
        steps, first = {}, 0
        for name, stage in self.recipe.stages().items():
            steps[name] = range(first, first + stage.steps)
            first += stage.steps
        return steps

    def model_folder(self, stage: str | None = None) -> Path:
        """The best model of one stage, or of the whole run."""
        return self.out / "stages" / stage if stage else self.out / "model"

    def position(self) -> Position:
        if (position := self.checkpoints.latest()) is None:
            raise ReelcapError(f"{self.out} holds no checkpoint here: every node must see the same output folder")
        return position

    def new_model(self) -> Model:
        model = Model.create(self.card, Tokenizer.load(self.out / TOKENIZER))
        if model.network.encoder is not None:
            trainable = self.recipe.encoder.trainable
            pretrained = self.card.visual.encoder.weights_sha256 is not None
            model.network.encoder.requires_grad_(not pretrained if trainable is None else trainable)
        return model


def plan_run(recipe: Recipe, shards: ShardFolder, out: Path) -> Run:
    """Check that the recipe and the data fit each other. Nothing is written."""
    visual = shards.manifest.visual
    shards.shards("train")
    for split in shards.manifest.splits.keys() - {"test"}:
        shards.check_sizes(split)
    if recipe.encoder.trainable and visual.store == "features":
        raise ReelcapError(f"encoder.trainable needs shards built with --store frames; {shards.path} holds features")
    lang = _language(recipe, shards)
    card = ModelCard(
        model=recipe.model, visual=visual, lang=lang, max_tokens=recipe.data.max_tokens, decode=recipe.decode
    )
    return Run(recipe, shards.path.absolute(), out.absolute(), card)


def prepare_folder(run: Run, shards: ShardFolder) -> None:
    """Make `run.out` hold a checkpoint to continue from: the last one of the same run, or the initial weights."""
    record = RunRecord(recipe=run.recipe, data_fingerprint=shards.manifest.fingerprint())
    encoder_weights = shards.encoder_weights()
    if (run.out / RunRecord.FILE).exists():
        before, position = RunRecord.load(run.out), run.checkpoints.latest()
        changes = _changes(before, record)
        trained = bool(position and position.step) or run.model_folder().exists()
        if changes and trained:
            raise ReelcapError(
                f"{run.out} holds another run ({'; '.join(changes)}): undo that, or choose another --out"
            )
        if trained and not position:
            raise ReelcapError(f"{run.out} holds a model but no checkpoint to resume from: choose another --out")
        if position and not changes:
            record.model_copy(update={"mlflow_run": before.mlflow_run}).save(run.out)
            return
    else:
        for name in ("model", "stages", "checkpoints", TOKENIZER, JOURNAL):
            if (run.out / name).exists():
                raise ReelcapError(f"{run.out} already holds {name}, which is not from a run: choose another --out")
    run.checkpoints.clear()
    run.journal.path.unlink(missing_ok=True)
    record.save(run.out)
    _tokenizer(run, shards).save(run.out / TOKENIZER)
    run.checkpoints.save(Position(step=0), _initial_model(run, shards, encoder_weights).network, {})


def untrained_share(run: Run, shards: ShardFolder) -> float:
    """The share of the training captions' tokens that the tokenizer does not know, and the loss leaves out."""
    tokenizer = Tokenizer.load(run.out / TOKENIZER)
    captions = chain.from_iterable(shards.captions("train", run.card.lang).values())
    rows = (tokenizer.encode(caption, run.card.max_tokens) for caption in islice(captions, _CAPTIONS_FOR_STATISTICS))
    tokens = [token for row in rows for token in row if token != END]
    return tokens.count(UNKNOWN) / max(1, len(tokens))


def _language(recipe: Recipe, shards: ShardFolder) -> str:
    languages = list(shards.manifest.tokenizers)
    if not languages:
        raise ReelcapError(f"{shards.path} has no training captions")
    default = languages[0] if len(languages) == 1 else "en"
    lang = canonical_lang(recipe.data.lang or default)
    if lang not in languages:
        raise ReelcapError(
            f"{shards.path} has no training captions in {lang}: set data.lang to {' or '.join(languages)}"
        )
    return lang


def _changes(before: RunRecord, now: RunRecord) -> list[str]:
    old, new = before.recipe.flat(), now.recipe.flat()
    keys = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(HARMLESS_KEYS)]
    changes = [f"{key} was {old.get(key)}, now {new.get(key)}" for key in keys]
    return changes + ["the shards differ"] * (before.data_fingerprint != now.data_fingerprint)


def _tokenizer(run: Run, shards: ShardFolder) -> Tokenizer:
    data, lang = run.recipe.data, run.card.lang
    if data.tokenizer == "shards":
        return shards.tokenizer(lang)
    captions = (caption for captions in shards.captions("train", lang).values() for caption in captions)
    return Tokenizer.train(captions, data.tokenizer, min_count=data.min_count)


def _initial_model(run: Run, shards: ShardFolder, encoder_weights: Path | None) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.recipe.seed)
        model = run.new_model()
    if encoder_weights and model.network.encoder is not None:
        load_weights(model.network.encoder, encoder_weights)
    # Clips were shuffled into shards, so the first ones are a fair sample.
    places = shards.places("train")[: _CLIPS_FOR_STATISTICS[run.card.visual.store]]
    model.network.eval().fit_standardiser(stored_visuals(model, shards, places))
    return model
