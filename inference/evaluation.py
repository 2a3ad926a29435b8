"""Scoring a model on a split of a shard folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.files import output_file
from reelcap.base.paths import Addresses, Paths, as_locations, as_paths
from reelcap.base.storage import Address, Location, locate
from reelcap.base.task import Example, Task
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.base.text.tags import canonical_lang, match_language
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import canonical_path, canonical_split
from reelcap.datasets.examples import StoredExample, references_of, stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.predictions.files import is_predictions, write_predictions
from reelcap.eval.scores import Scores, score_captions
from reelcap.eval.warnings import caption_warnings
from reelcap.inference.model_folder import Model
from reelcap.inference.pivot.translators import open_serial_translator
from reelcap.inference.prediction import predict, with_shuffled_clips
from reelcap.models.precision import best_device
from reelcap.models.published import is_published


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    captions: dict[str, str]  # by clip id, or ID#N where a clip has several sentences to translate


def evaluate(
    model: Address,
    *,
    data: Address,
    split: str = "test",
    predictions: Address | None = None,
    beam: int | None = None,
    precision: str | None = None,
    samples: int | None = None,
    ensemble: Addresses | None = None,
    shuffle: bool = False,
    mask_source: float | None = None,
    references: Paths | None = None,
    translator: Address | None = None,
    lang: str | None = None,
    prompt: str | None = None,
    frames: int | None = None,
    meteor: bool = True,
    quiet: bool = False,
) -> Evaluation:
    """Caption or translate a split and score it. `predictions` is a file to write the sentences to, as COCO results.

    With `samples`, the best of so many is chosen by minimum risk. The models in `ensemble` write with the first.
    Two controls show whether a model looks at the pictures. With `shuffle`, each clip is given another clip's.
    `mask_source` hides that share of the content words to translate, and defaults to the share in training.
    A `translator` puts the captions into `lang`. `references` are annotation files to use in place of the shards' text.
    `prompt` and `frames` replace a hub model's own.
    """
    split, shards = canonical_split(split), ShardFolder(locate(data))
    written_in = None if translator else lang
    loaded = load_for(
        shards, locate(model), precision, as_locations(ensemble), prompt=prompt, frames=frames, lang=written_in
    )
    card, decode = loaded.card, loaded.card.decode.with_beam(beam).with_samples(samples)
    file = None if predictions is None else output_file(locate(predictions), is_predictions)
    if mask_source is not None and not (card.task.translates and 0 <= mask_source <= 1):
        raise ReelcapError("--mask-source is a share from 0 to 1, for a model that translates")
    serial = open_serial_translator(translator, card.lang, lang)
    lang = serial.lang if serial else card.lang
    examples = scored_examples(shards, split, card.task._replace(lang=lang), as_paths(references or []))
    shown, written = with_shuffled_clips(examples) if shuffle else examples, []
    with ProgressBar(make_console(quiet), "sentences", len(examples)) as bar:
        for text in predict(loaded, shards, shown, decode, mask_source):
            written.append(text)
            bar.advance(1)
    wanted = references_of(examples)
    captions = dict(zip(wanted, serial.translate(written) if serial else written, strict=True))
    if file:
        write_predictions(file, captions)
    scores = score_captions(captions, wanted, lang=lang, meteor=meteor, sacrebleu=card.task.translates)
    notes = (*scores.notes, *caption_warnings(scores.as_dict(), len(captions)))
    return Evaluation(replace(scores, notes=notes), captions)


def scored_examples(shards: ShardFolder, split: str, task: Task, references: Sequence[Path]) -> list[StoredExample]:
    """List what a split is scored on. Files of `references` must cover all its clips."""
    if not references:
        if examples := stored_examples(shards, split, task):
            return examples
        wanted = f"pairs of {task.source_lang} and {task.lang}" if task.translates else f"captions in {task.lang}"
        raise ReelcapError(f"the {split} split of {shards.path} has no {wanted} to score against")
    if task.translates:
        raise ReelcapError("--references are captions of clips; a translation is scored against the shards' pairs")
    clips = read_references(references, lang=(lang := canonical_lang(task.lang)))
    held = match_language(lang, {name for clip in clips for name in clip.captions}) or lang
    found = {clip.id: clip.captions.get(held, []) for clip in clips}
    ids = [clip.id for clip in shards.clips(split)]
    # Shards of format 1 hold an id such as ./a.png as it was written.
    found |= {clip: found.get(canonical_path(clip), []) for clip in ids if clip not in found}
    if missing := [clip for clip in ids if not found[clip]]:
        raise ReelcapError(
            f"{', '.join(map(str, references))}: no captions in {lang} for {len(missing)} of the {len(ids)} {split} "
            f"clips, such as {missing[0]}"
        )
    return [
        StoredExample(Example(clip, "", found[clip]), at) for clip, at in zip(ids, shards.positions(split), strict=True)
    ]


def load_for(
    shards: ShardFolder,
    folder: Location,
    precision: str | None = None,
    ensemble: Sequence[Location] = (),
    *,
    prompt: str | None = None,
    frames: int | None = None,
    lang: str | None = None,
) -> Model:
    """Load a model to run on shards. A published one takes their frames and language. Raises if it cannot read them."""
    stored, languages = shards.manifest.visual, list(shards.manifest.tokenizers)
    if frames is None and is_published(folder):
        frames = stored.frames
    lang = canonical_lang(lang or (languages[0] if len(languages) == 1 else "en"))
    model = Model.load(folder, best_device(), precision, ensemble, prompt=prompt, frames=frames, lang=lang)
    if not model.card.model.can_read(visual := model.card.visual, stored):
        other = stored.difference_from(visual)
        raise ReelcapError(f"{folder} needs shards built with {visual.describe()}; {shards.path} has {other}")
    return model
