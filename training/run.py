"""A run's folder. Preparing it finds every mistake that can be known before a cluster starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from rich.console import Console

from reelcap.datasets.content_words import commonest_content_words
from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.eval.frequencies import Frequencies
from reelcap.eval.rewards import MetricRewards, check_metrics
from reelcap.files import Document, undo_half_replacement
from reelcap.models.encoders.text_tower import check_text_tower
from reelcap.models.tuning import load_merged_weights, recompute_activations, set_tuning
from reelcap.models.weights import read_tensors
from reelcap.plugins import import_named, is_import_path
from reelcap.settings import LanguageSpec
from reelcap.storage import Location
from reelcap.terminal import make_console
from reelcap.training.checkpoints import Checkpoints, Position
from reelcap.training.consensus import Consensus
from reelcap.training.corpus import stored_items, training_references
from reelcap.training.finetuning import continued_card, load_trained_weights, starting_folder
from reelcap.training.journal import Journal
from reelcap.training.language import plan_language, published
from reelcap.training.model_folder import PRETRAINED_TOKENIZER, SOURCE_TOKENIZER, TOKENIZER, Model, ModelCard, Validated
from reelcap.training.prediction import stored_inputs
from reelcap.training.recipe import Recipe
from reelcap.training.text import (
    choose_languages,
    fit_word_prior,
    load_word_vectors,
    source_style,
    text_style,
    write_tokenizers,
)

# Changing these does not change what is being trained, so a run may resume with other values.
HARMLESS_KEYS = ("cluster.", "checkpoint.", "deepspeed.", "mlflow.", "precision", "profile.")
JOURNAL, CONSENSUS, TRACES = "journal", "consensus", "traces"
START = "start"  # stands for a stage, for the weights that the first one begins with
_CLIPS_FOR_STATISTICS = {"features": 1024, "frames": 32}


class RunRecord(Document):
    FILE: ClassVar[str] = "run.json"
    KIND: ClassVar[str] = "run folder"

    recipe: Recipe
    data_fingerprint: str
    language: LanguageSpec | None = None
    mlflow_run: str | None = None
    mlflow_behind: bool = False  # true until the store has the whole of a finished run


@dataclass(frozen=True)
class Run:
    """All that a worker needs to be told."""

    recipe: Recipe
    data: Location
    out: Location
    card: ModelCard

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.out / "checkpoints", self.recipe.checkpoint.keep)

    @property
    def journal(self) -> Journal:
        return Journal(self.out / JOURNAL)

    @property
    def consensus(self) -> Consensus:
        return Consensus(self.out / CONSENSUS)

    @property
    def draws_by_consensus(self) -> bool:
        return not self.card.source_lang and any(stage.consensus for stage in self.recipe.stages().values())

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

    def model_folder(self, stage: str | None = None) -> Location:
        """The best model of one stage, or of the whole run."""
        return self.out / "stages" / stage if stage else self.out / "model"

    def stage_before(self, stage: str) -> str | None:
        stages = list(self.recipe.stages())
        return stages[at - 1] if (at := stages.index(stage)) else None

    def reference_folder(self) -> Location:
        """The model that the self-critical stage starts from."""
        return self.model_folder(self.stage_before("scst") or START)

    def trace_file(self, stage: str) -> Location:
        return self.out / TRACES / f"{stage}.json"

    def position(self) -> Position:
        if (position := self.checkpoints.latest()) is None:
            raise ReelcapError(f"{self.out} holds no checkpoint here: every node must see the same output folder")
        return position

    def recover(self) -> list[str]:
        """Go back to the newest whole checkpoint, and return warnings about those after it."""
        warnings, position = self.checkpoints.recover(), self.checkpoints.latest()
        self.journal.forget_after(position.step if position else 0)
        for stage in (None, *self.recipe.stages()):
            undo_half_replacement(self.model_folder(stage))
        return warnings

    def rewards(self) -> MetricRewards:
        references = training_references(ShardFolder(self.data), self.card.lang, self.card.source_lang)
        return MetricRewards(references, self.card.lang, list(self.recipe.scst.reward_weights))

    def new_model(self, stage: str | None = None) -> Model:
        """Only the weights that train in `stage` want gradients."""
        if is_import_path(self.card.model.name):
            import_named(self.card.model.name)
        model = Model.create(self.card, self.out)
        for name, part in model.network.parts().items():
            set_tuning(part, self.recipe.tuning(name, self.card.visual), self.recipe.part(name).rank)
            if self.recipe.deepspeed.checkpoint_activations:
                recompute_activations(part)
        if self.card.model.tag_count:
            if stage == "detector":
                model.network.requires_grad_(False)
            model.network.captioner.detector.requires_grad_(stage == "detector")
        return model


def plan_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run:
    """Check that the recipe and the data fit each other. Nothing is written."""
    visual = shards.manifest.visual
    shards.shards("train")
    for split in shards.manifest.splits.keys() - {"test"}:
        shards.check_sizes(split)
    if visual.store == "features" and (recipe.encoder.tune in ("lora", "whole") or recipe.augment.is_on):
        key = "augment" if recipe.augment.is_on else "encoder.tune"
        raise ReelcapError(f"{key} needs shards built with --store frames; {shards.path} holds features")
    parts = ["language", *["resampler", "encoder"] * recipe.model.looks]
    if recipe.model.language_model and all(recipe.tuning(part, visual) == "frozen" for part in parts):
        raise ReelcapError("every part is frozen: set language.tune or resampler.tune to lora or whole")
    recipe.model.check_streams(visual.streams)
    if recipe.model.text_tower and not recipe.start_from:
        check_text_tower(recipe.model.text_tower, visual.encoder, recipe.model.regions)
    lang, source_lang = choose_languages(recipe, shards)
    if recipe.scst.steps:
        check_metrics(list(recipe.scst.reward_weights), lang)
    if recipe.data.glove and not Path(recipe.data.glove).is_file() and not (out / "checkpoints").exists():
        raise ReelcapError(f"cannot read data.glove={recipe.data.glove}: there is no such file")
    captions = (text for clip in shards.clips("train") for text in clip.captions.get(lang, []))
    text = recipe.data.model_copy(update={"tokenizer": "subword"}) if recipe.model.language_model else recipe.data
    card = ModelCard(
        model=recipe.model,
        visual=visual,
        lang=lang,
        max_tokens=recipe.data.max_tokens,
        decode=recipe.decode,
        style=text_style(text, lang, translation=bool(source_lang)),
        source_lang=source_lang,
        source_style=source_style(recipe.data, source_lang) if source_lang else "plain",
        mask_source=recipe.data.mask_source,
        tags=commonest_content_words(captions, lang, recipe.model.tag_count) if recipe.model.tag_count else (),
    )
    if start := starting_folder(recipe):
        card = continued_card(card, start, shards.path)
    if recipe.model.language_model:
        card.language = _stored_language(recipe, shards, out) or plan_language(card, shards, start)
    return Run(recipe, shards.path.absolute(), out.absolute(), card)


def _stored_language(recipe: Recipe, shards: ShardFolder, out: Location) -> LanguageSpec | None:
    """A run that resumes needs no download."""
    if not (out / RunRecord.FILE).exists():
        return None
    before = RunRecord.load(out)
    return None if _changes(before, _record(recipe, shards)) else before.language


def refuse_another_run(run: Run, shards: ShardFolder) -> None:
    """Raise if training in `run.out` would overwrite trained weights, or files that are not a run's."""
    if not (run.out / RunRecord.FILE).exists():
        texts = TOKENIZER, SOURCE_TOKENIZER, PRETRAINED_TOKENIZER, Frequencies.FILE
        for name in ("model", "stages", "checkpoints", *texts, JOURNAL, CONSENSUS, TRACES):
            if (run.out / name).exists():
                raise ReelcapError(f"{run.out} already holds {name}, which is not from a run: choose another --out")
        return
    position = run.checkpoints.latest()
    if (position and position.step) or run.model_folder().exists():
        if changes := _changes(RunRecord.load(run.out), _record(run.recipe, shards)):
            raise ReelcapError(
                f"{run.out} holds another run ({'; '.join(changes)}): undo that, or choose another --out"
            )
        if not position:
            raise ReelcapError(f"{run.out} holds a model but no whole checkpoint to resume from: choose another --out")


def prepare_folder(run: Run, shards: ShardFolder, console: Console | None = None) -> list[str]:
    """Make `run.out` hold a checkpoint to continue from: the last one of the same run, or the initial weights.

    Returns warnings about checkpoints that could not be used.
    """
    refuse_another_run(run, shards)
    warnings = run.recover()
    record, encoder_weights = _record(run.recipe, shards, run.card.language), shards.encoder_weights()
    if run.checkpoints.latest() and not _changes(before := RunRecord.load(run.out), record):
        before.model_copy(update={"recipe": run.recipe}).save(run.out)
        if run.draws_by_consensus and not run.consensus.is_whole(shards):
            run.consensus.write(shards, run.card.lang)
        if not (run.out / Frequencies.FILE).exists():
            _write_frequencies(run, shards)
        return warnings
    run.checkpoints.clear()
    record.save(run.out)
    write_tokenizers(run.recipe.data, run.card, shards, run.out, starting_folder(run.recipe))
    if run.draws_by_consensus:
        run.consensus.write(shards, run.card.lang)
    _write_frequencies(run, shards)
    model = _initial_model(run, shards, encoder_weights, console or make_console(quiet=True))
    if run.recipe.scst.kl and list(run.recipe.stages()) == ["scst"]:
        model.save(run.model_folder(START), Validated(stage=START, step=0, scores={}), shards)
    run.checkpoints.save(Position(step=0), model.network, {})
    return warnings


def _write_frequencies(run: Run, shards: ShardFolder) -> None:
    items = stored_items(shards, "train", run.card.lang, run.card.source_lang)
    Frequencies.count((item.references for item, _ in items), run.card.lang).save(run.out)


def _record(recipe: Recipe, shards: ShardFolder, language: LanguageSpec | None = None) -> RunRecord:
    return RunRecord(recipe=recipe, data_fingerprint=shards.manifest.fingerprint(), language=language)


def _changes(before: RunRecord, now: RunRecord) -> list[str]:
    old, new = before.recipe.flat(), now.recipe.flat()
    keys = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(HARMLESS_KEYS)]
    changes = [f"{key} was {old.get(key)}, now {new.get(key)}" for key in keys]
    return changes + ["the shards differ"] * (before.data_fingerprint != now.data_fingerprint)


def _initial_model(run: Run, shards: ShardFolder, encoder_weights: Location | None, console: Console) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.recipe.seed)
        model = run.new_model()
    if encoder_weights and model.network.encoder is not None:
        load_merged_weights(model.network.encoder, read_tensors(encoder_weights))
    if start := starting_folder(run.recipe):
        load_trained_weights(model, start)
        return model
    if name := run.card.model.language_model:
        model.network.captioner.start_from_language_model(published(name).weights)
        published.cache_clear()
    # Clips were shuffled into shards, so the first ones are a fair sample.
    items = stored_items(shards, "train", run.card.lang, run.card.source_lang)
    one_for_each_clip = list({(stored.place[0].name, stored.place[1]): stored for stored in items}.values())
    sample = one_for_each_clip[: _CLIPS_FOR_STATISTICS[run.card.visual.store]]
    model.network.eval().fit_standardiser(stored_inputs(model, shards, sample))
    if name := run.card.model.text_tower:
        fit_word_prior(model, name, stored_inputs(model, shards, sample), console)
    if run.recipe.data.glove:
        load_word_vectors(model, Path(run.recipe.data.glove))
    return model
