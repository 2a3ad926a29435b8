"""Claiming a run's folder, and giving it the checkpoint that training starts from."""

from pathlib import Path

import torch
from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.storage.folders import MODEL, RUN
from reelcap.base.terminal import make_console
from reelcap.datasets.examples import stored_items
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.frequencies import Frequencies
from reelcap.inference.model_folder import Model, Validated
from reelcap.inference.prediction import stored_inputs
from reelcap.models.tuning import load_merged_weights
from reelcap.models.weights import read_tensors
from reelcap.training.finetuning import load_trained_weights, starting_folder
from reelcap.training.language import published
from reelcap.training.run.checkpoints import Position
from reelcap.training.run.run import START, Run, RunRecord, changed_keys, run_record
from reelcap.training.text import (
    fit_word_prior,
    load_word_vectors,
    write_tokenizers,
)

_CLIPS_FOR_STATISTICS = {"features": 1024, "frames": 32}


def refuse_another_run(run: Run, shards: ShardFolder) -> None:
    """Raise if training in `run.out` would overwrite trained weights, or files that are not a run's."""
    RUN.check_output(run.out)
    if not RUN.recognises(run.out):
        return
    position = run.checkpoints.latest()
    if (step := position.step if position else 0) < run.total_steps:
        run.checkpoints.check_free(range(step + 1, run.total_steps + 1))
        coming = [stage for stage, steps in run.stage_steps().items() if steps.stop > step]
        for stage in (None, *coming) if step else (None, START, *coming):
            _check_model_folder(run.model_folder(stage))
    if step or MODEL.recognises(run.model_folder()):
        if changes := changed_keys(RunRecord.load(run.out), run_record(run.recipe, shards)):
            raise ReelcapError(
                f"{run.out} holds another run ({'; '.join(changes)}): undo that, or choose another --out"
            )
        if not position:
            raise ReelcapError(f"{run.out} holds a model but no whole checkpoint to resume from: choose another --out")


def _check_model_folder(folder: Location) -> None:
    """Raise if saving a model there would replace something other than a model."""
    if isinstance(folder, Path):
        is_foreign = (
            folder.is_symlink() or folder.is_file() or (MODEL.own_paths(folder) and not MODEL.recognises(folder))
        )
    else:  # an upload that broke off has files, but no document
        is_foreign = (folder / MODEL.document).is_file() and not MODEL.recognises(folder)
    if is_foreign:
        raise ReelcapError(f"{folder} is not a model folder of this run, and training would replace it: move it away")


def prepare_folder(run: Run, shards: ShardFolder, console: Console | None = None) -> list[str]:
    """Make `run.out` hold a checkpoint to continue from: the last one of the same run, or the initial weights.

    Returns warnings about checkpoints that could not be used.
    """
    refuse_another_run(run, shards)
    warnings = run.recover()
    record, encoder_weights = run_record(run.recipe, shards, run.card), shards.encoder_weights()
    if run.checkpoints.latest() and not changed_keys(before := RunRecord.load(run.out), record):
        before.model_copy(update={"recipe": run.recipe, "card": run.card}).save(run.out)
        if run.draws_by_consensus and not run.consensus.is_whole(shards):
            run.consensus.write(shards, run.card.lang)
        if not (run.out / Frequencies.FILE).exists():
            _write_frequencies(run, shards)
        return warnings
    run.checkpoints.clear()
    record.model_copy(update={"text_warnings": run.text_warnings}).save(run.out)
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
    Frequencies.count((item.references for item, _ in items), run.card.tokenize_as).save(run.out)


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
