"""`reelcap shards`: build, translate, verify and inspect."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import reelcap
from reelcap.cli.options import SHARDS, TRANSLATOR, Columns, Json, TargetLang, api_arguments

SKIPPED_SHOWN = 20
Folder = Annotated[str, Argument(help=SHARDS)]
Out = Annotated[str, Option(help="The shard folder to write: a path, or s3://BUCKET/FOLDER.")]

app = Typer(name="shards", help="Build and check WebDataset shards.", no_args_is_help=True)


@app.command()
def build(
    annotations: Annotated[
        list[Path], Argument(help="Tables, JSON or subtitle files; or a folder with metadata, .txt files or tars.")
    ],
    out: Out,
    media: Annotated[
        str | None, Option(help="The folder of the videos or images, on a path or S3. Default: the annotations'.")
    ] = None,
    features: Annotated[
        list[Path] | None, Option(help="Import .npy, .npz or HDF5 features in place of media. Repeat to join several.")
    ] = None,
    feature_axes: Annotated[
        Literal["frames,width", "width,frames"] | None,
        Option(help="The order of the axes in all the --features. Default: inferred from their shapes."),
    ] = None,
    columns: Columns = None,
    encoder: Annotated[
        str | None, Option(help="A timm or transformers model, or tiny, which trains from scratch. Default: resnet50.")
    ] = None,
    frames: Annotated[
        int | None, Option(help="Frames to sample from each video, from 1 to 512. Default: 8, or all imported rows.")
    ] = None,
    store: Annotated[
        Literal["features", "frames"] | None,
        Option(help="Features train far faster; frames let the encoder train. Default: features, or frames for tiny."),
    ] = None,
    grid: Annotated[int, Option(help="Also store N x N regions of each frame, up to the encoder's own grid.")] = 0,
    motion: Annotated[
        str | None, Option(help="Add features of a torchvision video model, such as r3d_18. Needs --store features.")
    ] = None,
    encoder_weights: Annotated[Path | None, Option(help="A safetensors or torch file for a timm --encoder.")] = None,
    motion_weights: Annotated[Path | None, Option(help="A safetensors or torch file for the --motion model.")] = None,
    lang: Annotated[str, Option(help="The language of captions that name none, as a code or a name.")] = "en",
    vocab_size: Annotated[
        int | None, Option(help="Tokenizer size. Default: room for each word that occurs four times, up to 16,000.")
    ] = None,
    clips_per_shard: Annotated[int, Option(help="The number of clips in each tar file.")] = 128,
    workers: Annotated[
        int | None, Option(help="Ray actors that write shards. Default: none, or the whole cluster in a submitted job.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Decode annotated videos and images into shards for training.

    Run it again to resume, or after changing the inputs. Another encoder or --frames needs another --out.
    """
    with redirect_stdout(sys.stderr):  # Ray prints its warnings on standard output
        summary = reelcap.build_shards(**api_arguments(locals()))
    _print_summary(summary, out, as_json)


@app.command()
def translate(
    folder: Folder,
    translator: Annotated[str, Option(help=TRANSLATOR)],
    out: Out,
    lang: TargetLang = None,
    source_lang: Annotated[str, Option(help="The language of the captions to translate.")] = "en",
    workers: Annotated[
        int | None, Option(help="Ray actors, each with the model. Default: one for each GPU, or up to 4 local CPUs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy shards with their training and validation captions translated.

    Captions that those clips had in --lang are replaced in the copy; test clips are unchanged. Run it again to resume.
    """
    with redirect_stdout(sys.stderr):
        summary = reelcap.translate_shards(
            folder, translator=translator, lang=lang, out=out, source_lang=source_lang, workers=workers
        )
    _print_summary(summary, out, as_json)


@app.command()
def verify(folder: Folder, as_json: Json = False) -> None:
    """Check every file of a shard folder against its manifest, and name those that differ."""
    _print_summary(reelcap.verify_shards(folder), folder, as_json)


@app.command()
def inspect(
    folder: Folder,
    sheet: Annotated[str, Option(help="The contact sheet to draw: a PNG file of 24 clips.")] = "contact-sheet.png",
    no_sheet: Annotated[bool, Option("--no-sheet", help="Draw no contact sheet.")] = False,
    as_json: Json = False,
) -> None:
    """Show splits, languages, caption lengths, skipped files and clips in two splits, and draw a contact sheet."""
    inspection = reelcap.inspect_shards(folder, sheet=None if no_sheet else sheet)
    print(json.dumps(asdict(inspection)) if as_json else inspection.text())


def _print_summary(summary: "reelcap.ShardSummary", folder: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(summary)))
        return
    counts = ", ".join(f"{count} {split}" for split, count in summary.clips.items())
    print(f"{folder} holds {sum(summary.clips.values())} clips ({counts}); {len(summary.skipped)} skipped")
    for clip, reason in list(summary.skipped.items())[:SKIPPED_SHOWN]:
        print(f"  skipped {clip}: {reason}")
    if len(summary.skipped) > SKIPPED_SHOWN:
        print(f"  {folder.rstrip('/')}/manifest.json lists them all")
    if rows := summary.rows:
        print(f"{rows.read} rows read: {rows.kept} kept, {rows.left_out} left out")
        for reason, count in rows.reasons.items():
            print(f"  {count}: {reason}")
        if rows.file:
            print(f"  {folder.rstrip('/')}/{rows.file} lists them")
