"""Claiming a run's folder, and giving it the checkpoint that training starts from."""

from pathlib import Path

from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.files import write_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import MODEL, RUN
from reelcap.base.terminal import make_console
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ValidationResult
from reelcap.training.run.model import initial_model
from reelcap.training.run.record import RunRecord
from reelcap.training.run.run import START, Run
from reelcap.training.run.stage_weights import write_first_checkpoint


def refuse_another_run(run: Run, shards: ShardFolder) -> None:
    """Raise if training in `run.out` would overwrite trained weights, or files that are not a run's."""
    RUN.check_output(run.out)
    if not RUN.recognises(run.out):
        return
    state = run.checkpoints.latest()
    if (step := state.step if state else 0) < run.total_steps:
        run.checkpoints.check_free(range(step + 1, run.total_steps + 1))
        coming = [stage for stage, steps in run.stage_steps().items() if steps.stop > step]
        for stage in (None, *coming) if step else (None, START, *coming):
            _check_model_folder(run.model_folder(stage))
    if step or MODEL.recognises(run.model_folder()):
        if changes := RunRecord.load(run.out).changes(run.recipe, shards):
            raise ReelcapError(
                f"{run.out} holds another run ({'; '.join(changes)}): undo that, or choose another --out"
            )
        if not state:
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
    warnings, console = run.recover(), console or make_console(quiet=True)
    shards.encoder_weights()  # raises if they are damaged
    record = RunRecord.load(run.out) if run.checkpoints.latest() else None
    if record and not record.changes(run.recipe, shards):
        record.model_copy(update={"recipe": run.recipe, "card": run.card}).save(run.out)
        run.write_statistics(shards, replace=False)
        if run.train_state().step < run.total_steps:
            run.prepare_judges(shards, console)
        return warnings
    run.checkpoints.clear()
    fingerprint = shards.manifest.fingerprint()
    record = RunRecord(recipe=run.recipe, data_fingerprint=fingerprint, card=run.card, text_warnings=run.text_warnings)
    record.save(run.out)
    for name, content in run.processor_files.items():
        write_file(run.out / name, content)
    run.write_statistics(shards, replace=True)
    run.prepare_judges(shards, console)
    model = initial_model(run, shards, console)
    if run.recipe.scst.kl and list(run.recipe.stages()) == ["scst"]:
        model.save(run.model_folder(START), ValidationResult(stage=START, step=0, scores={}), shards)
    write_first_checkpoint(run, model.policy)
    return warnings
