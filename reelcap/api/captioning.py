"""Captioning an archive: in this process or on Ray Data, into a file that the same call continues."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from rich.console import Console

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import refuse_disposable, sha256_of
from reelcap.base.paths import Addresses, as_locations, as_names
from reelcap.base.storage import Address, Location, locate
from reelcap.base.terminal import make_console
from reelcap.datasets.archive.listing import Listed, list_media
from reelcap.datasets.archive.parts import Job, Part, PartDecoder, is_clip_name
from reelcap.datasets.media.cutting import Cutting
from reelcap.datasets.shards.prefetch import DECODE_THREADS
from reelcap.datasets.shards.writer import clips_ahead
from reelcap.datasets.spill import IN_ORDER, SpillList
from reelcap.inference.archive.index import Record, RowIndex
from reelcap.inference.archive.journal import Journal, check_output, open_journal, write_failures
from reelcap.inference.archive.progress import CaptionSummary, print_rows, with_progress
from reelcap.inference.captioning import CaptionModel, Described, choose_decoding
from reelcap.inference.description import Description
from reelcap.inference.model_folder import from_anywhere, load_processor, open_card
from reelcap.inference.outputs import as_utf8
from reelcap.inference.outputs.writer import choose_format
from reelcap.inference.pivot.translators import translator_from_anywhere, translator_identity
from reelcap.models.hub.source import Source
from reelcap.models.policy import WEIGHTS
from reelcap.models.published import is_published

SUBTITLE_WINDOW_SECONDS = 5.0
CaptionJobs = Callable[[Iterable[Job]], Generator[list[Described], None, None]]


def caption_archive(
    model: Address,
    media: Addresses,
    *,
    out: Address | None = None,
    output_format: str | None = None,
    workers: int | None = None,
    shots: bool = False,
    min_shot: float | None = None,
    max_shot: float | None = None,
    window: float | None = None,
    clips: Address | None = None,
    prompt: str | None = None,
    frames: int | None = None,
    beam: int | None = None,
    precision: str | None = None,
    samples: int | None = None,
    ensemble: Addresses | None = None,
    best: int | None = None,
    translator: Address | None = None,
    lang: str | None = None,
    quiet: bool = False,
) -> CaptionSummary:
    """Caption files, folders, S3 prefixes, tables of paths and tars into `out`, or else to standard output.

    Rows are committed as they come, and calling it again captions only what is missing, new or changed. A file that
    cannot be read raises nothing: it is counted, and listed beside `out`. With `workers`, Ray Data decodes in CPU tasks
    and captions on so many actors. `clips` is a folder that gets each part as a file, with its caption beside it.
    """
    check_range("--workers", workers, 1)
    chosen = choose_format(output_format, None if out is None else str(out), best)
    window = SUBTITLE_WINDOW_SECONDS if chosen.subtitles and window is None and not shots else window
    cutting, console = Cutting.choose(window, shots, min_shot, max_shot), make_console(quiet)
    file, folder, members = None if out is None else check_output(locate(out)), locate(model), as_locations(ensemble)
    clip_folder = None if clips is None else _clip_folder(locate(clips))
    options: dict[str, Any] = {"precision": precision, "prompt": prompt, "frames": frames}
    others: dict[str, Any] = {"lang": lang, "samples": samples}
    loaded = None if workers else CaptionModel(folder, **options, **others, ensemble=members, translator=translator)
    card = loaded.card if loaded else open_card(folder, **options)
    decode = choose_decoding(card, str(model), beam=beam, samples=samples, best=best, has_translator=bool(translator))
    decoder = PartDecoder(card.visual, (loaded or load_processor(card, folder)).batch_size, cutting, clip_folder)
    files = _without_clips(list_media(as_names(media), decoder.extensions), clip_folder)
    video = _only_video(files) if chosen.subtitles else None

    settings: dict[str, Any] = {}
    if file or workers or clip_folder:
        settings = {
            "model": _identity(folder),
            "--ensemble": list(map(_identity, members)),
            "--prompt": getattr(card.model, "prompt", None),
            "--frames": card.visual.frames,
            "--beam": decode.beam,
            "--samples": decode.samples,
            "--precision": precision and precision.lower(),
            "--best": best,
            "--translator": translator and translator_identity(translator),
            "--lang": lang,
            "--window": cutting.window,
            "--shots": cutting.shots,
            "--clips": clip_folder and as_utf8(str(clip_folder)),
            "video": video and as_utf8(video.address),
        }
    decoder = replace(decoder, settings=ascii(settings))
    if loaded:
        caption_jobs: CaptionJobs = partial(
            _in_this_process, decoder, partial(loaded.describe_parts, beam=beam, best=best)
        )
    else:
        others |= {"ensemble": list(map(from_anywhere, members)), "translator": translator_from_anywhere(translator)}
        load = partial(_load_on_actor, from_anywhere(folder), settings["model"], options | others, beam, best)
        caption_jobs = partial(_on_ray, decoder, load, workers or 1)
    caption_jobs = partial(_finished_rows, caption_jobs, str(model), chosen.subtitles)
    jobs = decoder.jobs([video] if video else files)
    if loaded and not file:
        listed = SpillList(jobs, IN_ORDER)
        is_silent = quiet or sys.stdout.isatty() or len(listed) <= decoder.batch_size  # there, the rows show progress
        batches = with_progress(caption_jobs(listed), len(listed), make_console(is_silent))
        return print_rows(chosen, (row for batch in batches for _, row in batch), console)

    with closing(RowIndex()) as index, open_journal(file, settings) if file else nullcontext() as journal:
        for record in journal.records() if journal else ():
            index.add(record)
        index.take_listing(jobs)
        with redirect_stdout(sys.stderr):  # Ray prints its warnings on standard output
            new_rows = _caption_pending(caption_jobs, index, journal, console)
        if not (file and journal):
            return print_rows(chosen, chain(index.rows(), index.failures()), console)
        summary = print_rows(chosen, index.failures(), console)
        failures_file = write_failures(file, index.failures(), summary.failed)
        if (rows := index.count_rows()) or journal.parts:
            journal.finish(index.records(), index.rows(), chosen)
        return replace(summary, rows=rows, new_rows=new_rows, failures_file=failures_file)


def _caption_pending(caption_jobs: CaptionJobs, index: RowIndex, journal: Journal | None, console: Console) -> int:
    """Return the number of new rows."""
    if not (files := index.count_pending()):
        return 0
    new_rows = 0
    with closing(caption_jobs(index.pending())) as batches:
        for batch in with_progress(batches, files, console):
            records = []
            for part, row in batch:
                if row.error:
                    index.fail(part.job.address, part.number, row)
                else:
                    records.append(Record(part.job.address, part.job.file.state, part.number, part.count, row.record()))
                    index.add(records[-1])
            if journal:
                journal.add(records)
            new_rows += len(records)
    # Ray repeats a task by the places of its batches, which shift if a file fails only then.
    for job in index.pending():
        index.fail(job.address, 0, Description(job.file.media, error="its rows were lost: run the command again"))
    return new_rows


def _in_this_process(
    decoder: PartDecoder, describe: Callable[[list[Part]], list[Described]], jobs: Iterable[Job]
) -> Generator[list[Described], None, None]:
    with closing(decoder.batches(jobs, DECODE_THREADS, clips_ahead(decoder.visual))) as batches:
        yield from map(describe, batches)


def _on_ray(
    decoder: PartDecoder, load: Any, workers: int, jobs: Iterable[Job]
) -> Generator[list[Described], None, None]:
    from reelcap.cluster.batch_inference import stream

    groups = (list(group) for _, group in groupby(jobs, lambda job: job.group))
    return stream(groups, decoder.batches, load, workers, preload=[__name__])


def _load_on_actor(model: Location, identity: str, options: dict[str, Any], beam: int | None, best: int | None) -> Any:
    if _identity(model) != identity:
        raise ReelcapError(f"{model} has changed since the command began, or is another version than the driver's")
    return partial(CaptionModel(model, **options).describe_parts, beam=beam, best=best)


def _finished_rows(
    caption_jobs: CaptionJobs, model: str, subtitles: bool, jobs: Iterable[Job]
) -> Generator[list[Described], None, None]:
    """Name the model as the user did."""

    def finished(row: Description) -> Description:
        if subtitles and row.start is None and not row.error:
            return Description(row.media, error="a still image has no subtitles")
        return row if row.error else replace(row, model=model)

    with closing(caption_jobs(jobs)) as batches:
        for batch in batches:
            yield [(part, finished(row)) for part, row in batch]


def _identity(model: Location) -> str:
    """A hub model's commit, or a hash of the weights, which stays the same when their folder moves."""
    if is_published(model):
        return Source.find(str(model)).revision
    return sha256_of(model / WEIGHTS)


def _only_video(files: Iterator[Listed]) -> Listed:
    first, *others = islice(files, 2)
    if others:
        raise ReelcapError("subtitles belong to one video: name one file, or use --format csv")
    return first


def _clip_folder(folder: Location) -> Location:
    refuse_disposable(folder)
    if folder.is_file():
        raise ReelcapError(f"{folder} is a file; --clips names a folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


def _without_clips(files: Iterator[Listed], folder: Location | None) -> Iterator[Listed]:
    """The folder of clips may lie among the media, where the next call would find them."""
    inside = f"{Listed(str(folder)).address.rstrip('/')}/"
    return (file for file in files if not (folder and file.address.startswith(inside) and is_clip_name(file.media)))
