"""Scoring a model on a split of a shard folder, in this process or on Ray Data."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import output_file
from reelcap.base.paths import Addresses, Paths, as_locations, as_paths
from reelcap.base.storage import Address, Location, locate
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.examples import ExampleBatch, ExampleReader, StoredExample, annotated_clips, references_of
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.predictions.files import is_predictions, write_predictions
from reelcap.eval.predictions.per_clip import per_clip_file, write_per_clip
from reelcap.eval.scores import score_each
from reelcap.eval.warnings import caption_warnings
from reelcap.inference.evaluation import Evaluation, card_for, scored_examples
from reelcap.inference.generation import generate_captions
from reelcap.inference.model_folder import Model, from_anywhere, load_processor
from reelcap.inference.pivot.translators import open_serial_translator
from reelcap.inference.prediction import inference_batch, predict, with_references, with_shuffled_clips
from reelcap.inference.scoring.judges import JudgedScores
from reelcap.models.card import ModelCard
from reelcap.models.precision import best_device

Written = list[tuple[int, str]]  # sentences, each with its example's place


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
    workers: int | None = None,
    meteor: bool = True,
    media: Address | None = None,
    clip_model: str | None = None,
    fluency: bool = False,
    fluency_model: str | None = None,
    per_clip: Address | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Caption or translate a split and score it. `predictions` is a file to write the sentences to, as COCO results.

    With `samples`, the best of so many is chosen by minimum risk. The models in `ensemble` write with the first.
    Two controls show whether a model looks at the pictures. With `shuffle`, each clip is given another clip's.
    `mask_source` hides that share of the content words to translate, and defaults to the share in training.
    A `translator` puts the captions into `lang`. `references` are annotation files to use in place of the shards' text.
    `prompt` and `frames` replace a hub model's own. With `workers`, so many Ray actors write the sentences.
    `media`, `clip_model`, `fluency`, `fluency_model` and `per_clip` are as in `score`.
    """
    check_range("--workers", workers, 1)
    split, shards, folder = canonical_split(split), ShardFolder(locate(data)), locate(model)
    card, options = card_for(shards, folder, precision, prompt=prompt, frames=frames, lang=None if translator else lang)
    decode, members = card.decode.with_beam(beam).with_samples(samples), as_locations(ensemble)
    file = None if predictions is None else output_file(locate(predictions), is_predictions)
    if (scores_file := per_clip_file(per_clip)) and file and scores_file.resolve() == file.resolve():
        raise ReelcapError("--predictions and --per-clip need a file each")
    if mask_source is not None and not (card.task.translates and 0 <= mask_source <= 1):
        raise ReelcapError("--mask-source is a share from 0 to 1, for a model that translates")
    serial = open_serial_translator(translator, card.lang, lang)
    lang = serial.lang if serial else card.lang
    examples = scored_examples(shards, split, card.task._replace(lang=lang), as_paths(references or []))
    clips = {} if media is None else annotated_clips(shards, examples)
    wanted, console = references_of(examples), make_console(quiet)
    judges = JudgedScores(
        clips, wanted, lang, console, media=media, clip_model=clip_model, fluency=fluency, fluency_model=fluency_model
    )
    shown, written = with_shuffled_clips(examples) if shuffle else examples, [""] * len(examples)
    if workers:
        options["ensemble"] = list(map(from_anywhere, members))
        load = partial(_load_on_actor, from_anywhere(folder), options, beam, samples, mask_source)
        texts = _on_ray(shards, shown, card, load_processor(card, folder).batch_size, load, workers)
    else:
        loaded = Model.load(folder, best_device(), ensemble=members, **options)
        texts = enumerate(predict(loaded, shards, shown, decode, mask_source))
    with ProgressBar(console, "sentences", len(examples)) as bar:
        for place, text in texts:
            written[place] = text
            bar.advance(1)
    captions = dict(zip(wanted, serial.translate(written) if serial else written, strict=True))
    if file:
        write_predictions(file, captions)
    scored = score_each(captions, wanted, lang=lang, meteor=meteor, sacrebleu=card.task.translates)
    scores = (scored := judges.score(scored, captions)).scores
    if scores_file:
        write_per_clip(scores_file, scored)
    notes = (*scores.notes, *caption_warnings(scores.as_dict(), len(captions)))
    return Evaluation(replace(scores, notes=notes), captions)


def _on_ray(
    shards: ShardFolder, stored: Sequence[StoredExample], card: ModelCard, size: int, load: Any, workers: int
) -> Iterator[tuple[int, str]]:
    from reelcap.cluster.batch_inference import stream

    starts = range(0, len(stored), size)
    jobs = ((start, [with_references(one, []) for one in stored[start : start + size]]) for start in starts)
    read = ExampleReader(shards.path.absolute(), card.model.uses_media)
    with redirect_stdout(sys.stderr):  # Ray prints its warnings on standard output
        for written in stream(jobs, read, load, workers, preload=[__name__]):
            yield from written


def _load_on_actor(
    folder: Location, options: dict[str, Any], beam: int | None, samples: int | None, mask: float | None
) -> Callable[[ExampleBatch], Written]:
    model = Model.load(folder, best_device(), **options)
    decode = model.card.decode.with_beam(beam).with_samples(samples)

    def write(work: ExampleBatch) -> Written:
        batch = inference_batch(model, work.clips, work.examples, model.card.mask_source if mask is None else mask)
        return list(enumerate(generate_captions(model, batch, decode), work.start))

    return write
