"""Captioning an archive: in this process or on Ray Data, into a file that the same call continues."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from rich.console import Console

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import refuse_disposable, sha256_of
from reelcap.base.paths import Addresses, as_locations, as_names
from reelcap.base.storage import Address, Location, locate
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.datasets.archive.listing import Listed, list_media
from reelcap.datasets.archive.parts import Job, Part, PartDecoder, is_clip_name
from reelcap.datasets.media.cutting import Cutting
from reelcap.datasets.shards.prefetch import DECODE_THREADS
from reelcap.datasets.shards.writer import clips_ahead
from reelcap.inference.archive.index import Record, RowIndex
from reelcap.inference.archive.journal import Journal, check_output, open_journal, write_failures
from reelcap.inference.captioning import CaptionModel, Described, choose_decoding
from reelcap.inference.description import Description
from reelcap.inference.model_folder import from_anywhere, load_processor, open_card
from reelcap.inference.outputs import OutputFormat
from reelcap.inference.outputs.writer import choose_format
from reelcap.inference.pivot.translators import translator_from_anywhere, translator_identity
from reelcap.models.hub.source import Source
from reelcap.models.policy import WEIGHTS
from reelcap.models.precision import best_device
from reelcap.models.published import is_published

SUBTITLE_WINDOW_SECONDS = 5.0
Captioner = Callable[[Iterable[Job]], Generator[list[Described], None, None]]


@dataclass(frozen=True)
class CaptionSummary:
    rows: int  # in the output
    new_rows: int  # those that this call captioned
    failed: int  # files, or parts of them
    first_failure: Description | None
    failures_file: Location | None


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

    if workers:
        card = open_card(folder, best_device(), **options)
        decoder = PartDecoder(card.visual, load_processor(card, folder).batch_size, cutting, clip_folder)
        others |= {"ensemble": list(map(from_anywhere, members)), "translator": translator_from_anywhere(translator)}
        load = partial(_load_on_actor, from_anywhere(folder), options | others, beam, best)
        captioner: Captioner = partial(_on_ray, decoder, load, workers)
    else:
        loaded = CaptionModel(folder, **options, **others, ensemble=members, translator=translator)
        card, decoder = loaded.card, PartDecoder(loaded.card.visual, loaded.batch_size, cutting, clip_folder)
        captioner = partial(_in_this_process, decoder, partial(loaded.describe_parts, beam=beam, best=best))
    decode = choose_decoding(card, str(model), beam=beam, samples=samples, best=best, has_translator=bool(translator))

    files = _without_clips(list_media(as_names(media), decoder.extensions), clip_folder)
    video = _only_video(files) if chosen.subtitles else None
    jobs = decoder.jobs([video] if video else files)
    captioner = partial(_finished_rows, captioner, str(model), chosen.subtitles)
    if not file and not workers:
        return _print(chosen, (row for batch in captioner(jobs) for _, row in batch), console)

    with ExitStack() as stack:
        index, journal = stack.enter_context(closing(RowIndex())), None
        if file:
            settings = {
                "model": _identity(folder),
                "--ensemble": list(map(_identity, members)),
                "--prompt": getattr(card.model, "prompt", None),
                "--frames": card.visual.frames,
                "--beam": decode.beam,
                "--samples": decode.samples,
                "--best": best,
                "--translator": translator and translator_identity(translator),
                "--lang": lang,
                "--window": cutting.window,
                "--shots": cutting.shots,
                "--clips": clip_folder and str(clip_folder),
                "video": video and video.address,
            }
            journal = stack.enter_context(open_journal(file, settings))
            for record in journal.records():
                index.add(record)
        index.take_listing(jobs)
        with redirect_stdout(sys.stderr):  # Ray prints its warnings on standard output
            new_rows = _caption_pending(captioner, index, journal, console)
        if not (file and journal):
            return _print(chosen, chain(index.rows(), index.failures()), console)
        rows, failed = index.count_rows(), index.count_failures()
        listed = write_failures(file, index.failures(), failed)
        if rows or journal.parts:
            journal.finish(index.records(), index.rows(), chosen)
        return CaptionSummary(rows, new_rows, failed, next(index.failures(), None), listed)


def _caption_pending(captioner: Captioner, index: RowIndex, journal: Journal | None, console: Console) -> int:
    """Return the number of new rows. Until a video is cut, it is expected to have as many parts as the others had."""
    if not (files := index.count_pending()):
        return 0
    begun = parts = new_rows = 0
    with ProgressBar(console, "rows", files, rate=True) as bar, closing(captioner(index.pending())) as batches:
        for batch in batches:
            records = []
            for part, row in batch:
                job = part.job
                if row.error:
                    index.fail(job.address, part.number, row)
                else:
                    records.append(Record(job.address, job.file.state, part.number, part.count, row.record()))
                    index.add(records[-1])
                if part.is_first:
                    begun, parts = begun + 1, parts + max(1, part.count - len(job.done))
            if journal:
                journal.add(records)
            new_rows += len(records)
            bar.total = max(bar.done + len(batch), round(parts * files / begun) if begun else files)
            failed = bar.done + len(batch) - new_rows
            bar.advance(len(batch), f"{failed} failed" if failed else "")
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


def _load_on_actor(model: Location, options: dict[str, Any], beam: int | None, best: int | None) -> Any:
    return partial(CaptionModel(model, **options).describe_parts, beam=beam, best=best)


def _finished_rows(
    captioner: Captioner, model: str, subtitles: bool, jobs: Iterable[Job]
) -> Generator[list[Described], None, None]:
    """Name the model as the user did."""

    def finished(row: Description) -> Description:
        if subtitles and row.start is None and not row.error:
            return Description(row.media, error="a still image has no subtitles")
        return row if row.error else replace(row, model=model)

    with closing(captioner(jobs)) as batches:
        for batch in batches:
            yield [(part, finished(row)) for part, row in batch]


def _print(chosen: OutputFormat, rows: Iterable[Description], console: Console) -> CaptionSummary:
    """Print the captions, and name each failure but the first, which the summary holds. If all fail, print nothing."""
    summary = CaptionSummary(0, 0, 0, None, None)

    def captioned() -> Iterator[Description]:
        nonlocal summary
        for row in rows:
            if not row.error:
                summary = replace(summary, rows=summary.rows + 1, new_rows=summary.rows + 1)
                yield row
                continue
            if summary.failed:
                console.print(f"skipped {row.failure()}")
            summary = replace(summary, failed=summary.failed + 1, first_failure=summary.first_failure or row)

    if first := next(good := captioned(), None):
        chosen.write(chain([first], good), sys.stdout)
    return summary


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
    return folder.absolute()


def _without_clips(files: Iterator[Listed], folder: Location | None) -> Iterator[Listed]:
    """The folder of clips may lie among the media, where the next call would find them."""
    inside = f"{Listed(str(folder)).address.rstrip('/')}/"
    return (file for file in files if not (folder and file.address.startswith(inside) and is_clip_name(file.media)))
