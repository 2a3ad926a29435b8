"""The commands. Results go to standard output; progress, notes and errors to standard error."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import reelcap

SKIPPED_SHOWN = 20

app = typer.Typer(
    help="Train models that describe video and images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
shards = typer.Typer(help="Build and check WebDataset shards.", no_args_is_help=True)
app.add_typer(shards, name="shards")

Model = Annotated[Path, Argument(help="A model folder, such as OUT/model of a run.")]
Data = Annotated[Path, Option(help="A folder made by `shards build`.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Beam = Annotated[int | None, Option(help="Beam width. The default is the recipe's.")]
Meteor = Annotated[bool, Option(help="Compute METEOR, which needs Java and takes some seconds.")]
Lang = Annotated[str, Option(help="The language of captions that name none.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"reelcap {reelcap.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(out: Annotated[Path, Option(help="Where to put the clips, shards and run.")] = Path("reelcap-demo")) -> None:
    """Render synthetic clips, train on them and caption unseen ones."""
    from reelcap.demo import run_demo

    run_demo(out)


@shards.command()
def build(
    annotations: Annotated[list[Path], Argument(help="JSON Lines, CSV, TSV or MSR-VTT annotation files.")],
    media: Annotated[Path, Option(help="The folder that the annotations' media paths are relative to.")],
    out: Annotated[Path, Option(help="The shard folder to write.")],
    encoder: Annotated[str, Option(help="A timm model, or tiny to train one from scratch.")] = "resnet50",
    frames: Annotated[int, Option(help="Frames to sample from each video.")] = 8,
    store: Annotated[Literal["features", "frames"] | None, Option(help="Default: features; frames for tiny.")] = None,
    lang: Lang = "en",
    vocab_size: Annotated[int | None, Option(help="Tokenizer size. The default follows the captions.")] = None,
    clips_per_shard: Annotated[int, Option(help="Clips in each tar.")] = 128,
    as_json: Json = False,
) -> None:
    """Decode annotated videos and images into shards. The same command again resumes."""
    summary = reelcap.build_shards(
        annotations,
        media=media,
        out=out,
        encoder=encoder,
        frames=frames,
        store=store,
        lang=lang,
        vocab_size=vocab_size,
        clips_per_shard=clips_per_shard,
    )
    _print_summary(summary, out, as_json)


@shards.command()
def verify(folder: Path, as_json: Json = False) -> None:
    """Check every file of a shard folder against its manifest."""
    _print_summary(reelcap.verify_shards(folder), folder, as_json)


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A YAML file, or a packaged recipe: dcrl, dcrl-small, dcrl-tiny.")],
    data: Data,
    out: Annotated[Path, Option(help="The run's folder. The best model is left in OUT/model.")],
    overrides: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as xe.steps=100.")] = None,
) -> None:
    """Train a model. The same command again resumes."""
    from reelcap.training.display import STAGE_TITLES
    from reelcap.training.recipe_files import parse_overrides

    result = reelcap.train(recipe, data=data, out=out, overrides=parse_overrides(overrides or []))
    for name, stage in result.stages.items():
        if stage.scores:
            print(f"Best {STAGE_TITLES[name]} model: validation CIDEr {stage.scores['cider']:.1f} at step {stage.step}")
    print(f"The model is in {out / 'model'}. To see the run:\n{result.mlflow_ui}")


@app.command()
def evaluate(
    model: Model,
    data: Data,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    predictions: Annotated[Path | None, Option(help="Write the captions here, as COCO results.")] = None,
    beam: Beam = None,
    shuffle: Annotated[bool, Option("--shuffle", help="A control: give each clip another clip's pictures.")] = False,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Caption a split of a shard folder and score it."""
    evaluation = reelcap.evaluate(
        model, data=data, split=split, predictions=predictions, beam=beam, shuffle=shuffle, meteor=meteor
    )
    _print_scores(evaluation.scores, as_json)


@app.command()
def score(
    predictions: Annotated[Path, Argument(help="COCO results, or id<TAB>caption lines.")],
    references: Annotated[list[Path], Argument(help="Annotation files, in any format that `shards build` reads.")],
    lang: Annotated[str, Option(help="The language to score.")] = "en",
    subset: Annotated[bool, Option("--subset", help="Score only the clips that have a prediction.")] = False,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Score a file of predictions against references."""
    _print_scores(reelcap.score(predictions, references, lang=lang, subset=subset, meteor=meteor), as_json)


@app.command()
def caption(
    model: Model,
    media: Annotated[list[str], Argument(help="Video or image files.")],
    beam: Beam = None,
    as_json: Json = False,
) -> None:
    """Describe videos or images."""
    captions = list(zip(media, reelcap.caption(model, media, beam=beam), strict=True))
    if as_json:
        print(json.dumps([{"media": path, "caption": text} for path, text in captions]))
    else:
        print("\n".join(f"{path}\t{text}" for path, text in captions))


def _print_summary(summary: "reelcap.ShardSummary", folder: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(summary)))
        return
    counts = ", ".join(f"{count} {split}" for split, count in summary.clips.items())
    print(f"{folder} holds {sum(summary.clips.values())} clips ({counts}); {len(summary.skipped)} skipped")
    for clip, reason in list(summary.skipped.items())[:SKIPPED_SHOWN]:
        print(f"  skipped {clip}: {reason}")
    if len(summary.skipped) > SKIPPED_SHOWN:
        print(f"  {folder / 'manifest.json'} lists them all")


def _print_scores(scores: "reelcap.Scores", as_json: bool) -> None:
    for note in scores.notes:
        print(note, file=sys.stderr)
    if as_json:
        print(json.dumps(scores.as_dict()))
        return
    bleu = {f"BLEU-{order}": getattr(scores, f"bleu{order}") for order in (1, 2, 3, 4)}
    for name, value in (bleu | {"METEOR": scores.meteor, "ROUGE-L": scores.rouge_l, "CIDEr": scores.cider}).items():
        print(f"{name:8}{'null' if value is None else format(value, '.2f'):>7}")
    print(scores.signature)


def main() -> None:
    try:
        app(prog_name="reelcap")
    except (reelcap.ReelcapError, OSError) as error:
        sys.exit(f"error: {error}")
