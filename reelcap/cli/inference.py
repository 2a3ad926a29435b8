"""`reelcap caption`, `translate` and `export`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import reelcap
from reelcap.cli.options import (
    Beam,
    Ensemble,
    Frames,
    Json,
    Model,
    Precision,
    Prompt,
    Samples,
    TargetLang,
    Translator,
    Workers,
    api_arguments,
)
from reelcap.inference.outputs import FORMATS

app = Typer()


@app.command()
def caption(
    model: Model,
    media: Annotated[
        list[str], Argument(help="Videos, images, folders, s3:// prefixes, tables of paths, or WebDataset tars.")
    ],
    prompt: Prompt = None,
    frames: Frames = None,
    workers: Workers = None,
    shots: Annotated[
        bool, Option("--shots", help="Cut each video at its scene changes, and caption each shot.")
    ] = False,
    min_shot: Annotated[float | None, Option(help="The shortest shot, in seconds. Default: 1.")] = None,
    max_shot: Annotated[float | None, Option(help="The longest shot, in seconds. Default: 30.")] = None,
    window: Annotated[
        float | None, Option(help="Caption a video in parts of this many seconds, at least 0.1. For subtitles: 5.")
    ] = None,
    output_format: Annotated[
        str | None, Option("--format", help=f"One of {', '.join(FORMATS)}. Default: the extension of --out, or text.")
    ] = None,
    out: Annotated[
        str | None, Option(help="Write the captions to this file, on a path or S3. The same command continues it.")
    ] = None,
    clips: Annotated[
        str | None, Option(help="Also write each part to this folder as a clip, with its caption in a .txt file.")
    ] = None,
    beam: Beam = None,
    precision: Precision = None,
    samples: Samples = None,
    ensemble: Ensemble = None,
    best: Annotated[
        int | None, Option(help="List this many captions, up to 256, with token probabilities. For text and JSON.")
    ] = None,
    translator: Translator = None,
    lang: TargetLang = None,
    as_json: Json = False,
) -> None:
    """Caption videos or images.

    A file that cannot be read is named, the others are still captioned, and the exit status is 1. Subtitles take one
    video. --best takes neither --samples nor --translator. Put -- before a name that starts with a dash.
    """
    output_format = "json" if as_json else output_format
    summary = reelcap.caption_archive(**api_arguments(locals()))
    if out and summary.rows:
        print(f"{out} holds {summary.rows:,} rows, of which {summary.new_rows:,} are new", file=sys.stderr)
    if summary.first_failure:
        tried = summary.failed + summary.new_rows
        count = f"{summary.failed} of {tried} could not be captioned; " if tried > 1 else ""
        listed = f" ({summary.failures_file} lists the failures)" if summary.failures_file else ""
        raise reelcap.ReelcapError(count + summary.first_failure.failure() + listed)


@app.command()
def translate(
    model: Model,
    text: Annotated[list[str], Option(help="One sentence to translate. Repeatable.")],
    media: Annotated[list[str] | None, Option(help="The video or image of each --text, or one for all.")] = None,
    beam: Beam = None,
    precision: Precision = None,
    samples: Samples = None,
    ensemble: Ensemble = None,
    as_json: Json = False,
) -> None:
    """Translate sentences, with the help of their pictures. A text-only model needs no --media."""
    translations = reelcap.translate(
        model, text, media, beam=beam, precision=precision, samples=samples, ensemble=ensemble
    )
    rows = [{"text": source, "translation": target} for source, target in zip(text, translations, strict=True)]
    print(json.dumps(rows) if as_json else "\n".join(translations))


@app.command()
def export(
    model: Annotated[str, Argument(help="The model folder of a tuned hub model, such as OUT/model of a run.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    adapter: Annotated[bool, Option("--adapter", help="Write a PEFT adapter in place of merged weights.")] = False,
) -> None:
    """Write a tuned hub model as a plain transformers folder, with its processor and a model card."""
    print(reelcap.export(model, out=out, adapter=adapter))
