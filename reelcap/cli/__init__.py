"""The commands. Results go to standard output; progress, notes and errors to standard error."""

import io
import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import reelcap

SKIPPED_SHOWN = 20

app = typer.Typer(
    help="Train models that describe video and images, and translate with their help.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
shards = typer.Typer(help="Build and check WebDataset shards.", no_args_is_help=True)
app.add_typer(shards, name="shards")

Model = Annotated[str, Argument(help="A model folder, such as OUT/model of a run.")]
Data = Annotated[str, Option(help="A folder made by `shards build`: a path, or s3://BUCKET/FOLDER.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Beam = Annotated[int | None, Option(help="Beam width. The default is the recipe's.")]
Precision = Annotated[str | None, Option(help="Decode in fp32, bf16, fp16 or auto. The default is the recipe's.")]
Samples = Annotated[
    int | None, Option(help="Choose by CIDEr among so many samples; 0 for none. Default: the recipe's.")
]
Ensemble = Annotated[list[str] | None, Option(help="Another model folder that writes with the first. Repeat for more.")]
Meteor = Annotated[bool, Option(help="Compute METEOR, which needs Java and takes some seconds.")]
Lang = Annotated[str, Option(help="The language of captions that name none.")]
Columns = Annotated[str | None, Option(help="Which column or key holds what, as in media=videoid,caption=name.")]
Split = Annotated[str, Option(help="train, val or test.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as xe.steps=100.")]
References = Annotated[list[Path] | None, Option(help="Score against this annotation file, not the shards' captions.")]
TRANSLATORS = "a reelcap translation model, a Hugging Face model, or a file of ready translations"
Translator = Annotated[str | None, Option(help=f"Translate the captions with {TRANSLATORS}.")]
TargetLang = Annotated[str | None, Option(help="The language to translate into. A reelcap model knows its own.")]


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
    annotations: Annotated[
        list[Path], Argument(help="Tables, JSON or subtitle files; or a folder with metadata, .txt files or tars.")
    ],
    out: Annotated[str, Option(help="The shard folder to write.")],
    media: Annotated[Path | None, Option(help="The folder of the clips. Default: that of the annotations.")] = None,
    features: Annotated[list[Path] | None, Option(help="Import these .npy, .npz or HDF5 features instead.")] = None,
    feature_axes: Annotated[
        Literal["frames,width", "width,frames"] | None,
        Option(help="Of imported arrays. Default: told from their shapes."),
    ] = None,
    columns: Columns = None,
    encoder: Annotated[str | None, Option(help="A timm or transformers model, or tiny. Default: resnet50.")] = None,
    frames: Annotated[int | None, Option(help="Frames of each video. Default: 8, or all imported rows.")] = None,
    store: Annotated[Literal["features", "frames"] | None, Option(help="Default: features; frames for tiny.")] = None,
    grid: Annotated[int, Option(help="Also store each frame as this many regions across and down.")] = 0,
    motion: Annotated[str | None, Option(help="A torchvision video model, for a stream of motion features.")] = None,
    encoder_weights: Annotated[Path | None, Option(help="A local file of the encoder's weights.")] = None,
    motion_weights: Annotated[Path | None, Option(help="A local file of the motion model's weights.")] = None,
    lang: Lang = "en",
    vocab_size: Annotated[int | None, Option(help="Tokenizer size. The default follows the captions.")] = None,
    clips_per_shard: Annotated[int, Option(help="Clips in each tar.")] = 128,
    workers: Annotated[int | None, Option(help="Ray actors to write shards. In a submitted job, all that fit.")] = None,
    as_json: Json = False,
) -> None:
    """Decode annotated videos and images into shards. Run it again to resume, or after changing the inputs."""
    with _notes_aside():
        summary = reelcap.build_shards(
            annotations,
            media=media,
            features=features,
            feature_axes=feature_axes,
            columns=columns,
            out=out,
            encoder=encoder,
            frames=frames,
            store=store,
            grid=grid,
            motion=motion,
            encoder_weights=encoder_weights,
            motion_weights=motion_weights,
            lang=lang,
            vocab_size=vocab_size,
            clips_per_shard=clips_per_shard,
            workers=workers,
        )
    _print_summary(summary, out, as_json)


@shards.command("translate")
def translate_shards(
    folder: Annotated[str, Argument(help="A folder made by `shards build`.")],
    translator: Annotated[str, Option(help=f"One of: {TRANSLATORS}.")],
    out: Annotated[str, Option(help="The shard folder to write.")],
    lang: TargetLang = None,
    source_lang: Annotated[str, Option(help="The language of the captions to translate.")] = "en",
    workers: Annotated[int | None, Option(help="Translating processes. The default follows the machine.")] = None,
    as_json: Json = False,
) -> None:
    """Copy shards with their training and validation captions translated. The same command again resumes."""
    with _notes_aside():
        summary = reelcap.translate_shards(
            folder, translator=translator, lang=lang, out=out, source_lang=source_lang, workers=workers
        )
    _print_summary(summary, out, as_json)


@shards.command()
def verify(folder: str, as_json: Json = False) -> None:
    """Check every file of a shard folder against its manifest."""
    _print_summary(reelcap.verify_shards(folder), folder, as_json)


@shards.command()
def inspect(
    folder: Annotated[str, Argument(help="A folder made by `shards build`.")],
    sheet: Annotated[str | None, Option(help="The PNG file to draw. Default: contact-sheet.png, here.")] = None,
    no_sheet: Annotated[bool, Option("--no-sheet", help="Draw none.")] = False,
    as_json: Json = False,
) -> None:
    """Show splits, languages, caption lengths, skipped files and clips in two splits, and draw a contact sheet."""
    inspection = reelcap.inspect_shards(folder, sheet=None if no_sheet else sheet or "contact-sheet.png")
    print(json.dumps(asdict(inspection)) if as_json else inspection.text())


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A YAML file, or a packaged recipe such as best-small or finetune.")],
    data: Data,
    out: Annotated[str, Option(help="The run's folder. The best model is left in OUT/model.")],
    overrides: Overrides = None,
    start_from: Annotated[str | None, Option("--from", help="A model folder to fine-tune, as by finetune.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check, and print the recipe and the plan; write nothing.")
    ] = False,
) -> None:
    """Train a model. The same command again resumes."""
    from reelcap.eval.titles import METRIC_TITLES, main_metric
    from reelcap.training.config.loading import parse_overrides
    from reelcap.training.tracking.display import STAGE_TITLES

    settings = parse_overrides(overrides or []) | ({"start_from": start_from} if start_from else {})
    if dry_run:
        from reelcap.api.dry_run import describe_run

        with _notes_aside():
            description = describe_run(recipe, data, out, settings)
        print(description)
        return
    with _notes_aside():
        result = reelcap.train(recipe, data=data, out=out, overrides=settings)
    for name, stage in result.stages.items():
        if stage.scores:
            metric = main_metric(stage.scores)
            score = f"{METRIC_TITLES[metric]} {stage.scores[metric]:.1f}"
            print(f"Best {STAGE_TITLES[name]} model: validation {score} at step {stage.step}")
    print(f"The model is in {out.rstrip('/')}/model. To see the run:\n{result.mlflow_ui}")


@app.command()
def compare(
    variants: Annotated[str, Argument(help="A YAML file, or a packaged set such as dcrl-ablation.")],
    data: Data,
    out: Annotated[str, Option(help="The folder for all the runs.")],
    overrides: Overrides = None,
    seeds: Annotated[int, Option(help="Runs of each variant.")] = 3,
    recipe: Annotated[str | None, Option(help="A recipe to vary in place of the set's own.")] = None,
    split: Split = "test",
    references: References = None,
    parallel: Annotated[int, Option(help="Runs that train at the same time.")] = 1,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Train a set of variants over several seeds, and print their table. What is done is skipped."""
    from reelcap.training.config.loading import parse_overrides

    with _notes_aside():
        comparison = reelcap.compare(
            variants,
            data=data,
            out=out,
            seeds=seeds,
            recipe=recipe,
            overrides=parse_overrides(overrides or []),
            split=split,
            references=references,
            parallel=parallel,
            meteor=meteor,
        )
    print(json.dumps(asdict(comparison)) if as_json else comparison.markdown())
    print(f"To see the runs:\n{comparison.mlflow_ui}", file=sys.stderr)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    split: Split = "test",
    predictions: Annotated[str | None, Option(help="Write the captions here, as COCO results.")] = None,
    beam: Beam = None,
    precision: Precision = None,
    samples: Samples = None,
    ensemble: Ensemble = None,
    shuffle: Annotated[bool, Option("--shuffle", help="A control: give each clip another clip's pictures.")] = False,
    mask_source: Annotated[
        float | None, Option(help="A control: hide this share of the source's content words. Default: as in training.")
    ] = None,
    references: References = None,
    translator: Translator = None,
    lang: TargetLang = None,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Caption or translate a split of a shard folder and score it."""
    evaluation = reelcap.evaluate(
        model,
        data=data,
        split=split,
        predictions=predictions,
        beam=beam,
        precision=precision,
        samples=samples,
        ensemble=ensemble,
        shuffle=shuffle,
        mask_source=mask_source,
        references=references,
        translator=translator,
        lang=lang,
        meteor=meteor,
    )
    _print_scores(evaluation.scores, as_json)


@app.command()
def score(
    predictions: Annotated[
        Path, Argument(help="What `caption` or `evaluate` wrote, COCO results, or a table of id and caption.")
    ],
    references: Annotated[list[Path], Argument(help="Annotation files, in any format that `shards build` reads.")],
    lang: Annotated[str, Option(help="The language to score.")] = "en",
    columns: Columns = None,
    subset: Annotated[bool, Option("--subset", help="Score only the clips that have a prediction.")] = False,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Score a file of predictions against references."""
    from reelcap.datasets.annotations import parse_columns

    named = parse_columns(columns) if columns else None
    _print_scores(
        reelcap.score(predictions, references, lang=lang, columns=named, subset=subset, meteor=meteor), as_json
    )


@app.command()
def caption(
    model: Model,
    media: Annotated[list[str], Argument(help="Videos, images, or folders of them.")],
    window: Annotated[float | None, Option(help="Caption every so many seconds of a video. For subtitles, 5.")] = None,
    output_format: Annotated[str | None, Option("--format", help="text, json, jsonl, csv, tsv, srt or vtt.")] = None,
    out: Annotated[Path | None, Option(help="Write a new file, in the format of its extension.")] = None,
    beam: Beam = None,
    precision: Precision = None,
    samples: Samples = None,
    ensemble: Ensemble = None,
    best: Annotated[int | None, Option(help="Show this many captions, with each token's probability.")] = None,
    translator: Translator = None,
    lang: TargetLang = None,
    as_json: Json = False,
) -> None:
    """Describe videos or images. A file that cannot be read is named, and the others are still captioned."""
    from reelcap.api.caption_command import CaptionOutput

    output = CaptionOutput.choose(media, "json" if as_json else output_format, out, window, best)
    loaded = reelcap.CaptionModel(
        model, translator=translator, lang=lang, precision=precision, samples=samples, ensemble=ensemble
    )
    described = loaded.describe(media, window=output.window, beam=beam, best=best)
    output.write(described, lambda text: print(text, file=sys.stderr))


@app.command()
def report(
    models: Annotated[list[str], Argument(help="Model folders. The others are compared with the first.")],
    data: Annotated[list[str], Option(help="A shard folder. Repeat it for models of different encoders.")],
    out: Annotated[str, Option(help="The HTML file to write.")] = "report.html",
    split: Split = "test",
    clips: Annotated[int, Option(help="Clips to show beside the worst cases. Scores cover them all.")] = 100,
) -> None:
    """Write one page with the models' captions, scores and attention, beside the frames."""
    for name, scores in reelcap.report(models, data=data, out=out, split=split, clips=clips).items():
        print(f"{name}: CIDEr {scores.cider:.1f}")
    print(f"The report is {out}")


@app.command()
def translate(
    model: Model,
    text: Annotated[list[str], Option(help="A sentence to translate. Repeat it for more.")],
    media: Annotated[list[str] | None, Option(help="The video or image of each sentence, or one for all.")] = None,
    beam: Beam = None,
    precision: Precision = None,
    samples: Samples = None,
    ensemble: Ensemble = None,
    as_json: Json = False,
) -> None:
    """Translate sentences, with the help of their pictures."""
    translations = reelcap.translate(
        model, text, media, beam=beam, precision=precision, samples=samples, ensemble=ensemble
    )
    if as_json:
        print(json.dumps([{"text": a, "translation": b} for a, b in zip(text, translations, strict=True)]))
    else:
        print("\n".join(translations))


def _notes_aside() -> AbstractContextManager[object]:
    """Ray prints its warnings on standard output, which is for results."""
    return redirect_stdout(sys.stderr)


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


def _print_scores(scores: "reelcap.Scores", as_json: bool) -> None:
    for note in scores.notes:
        print(note, file=sys.stderr)
    if as_json:
        print(json.dumps(scores.as_dict()))
        return
    bleu = {f"BLEU-{order}": getattr(scores, f"bleu{order}") for order in (1, 2, 3, 4)}
    for name, value in (bleu | {"METEOR": scores.meteor, "ROUGE-L": scores.rouge_l, "CIDEr": scores.cider}).items():
        print(f"{name:8}{'null' if value is None else format(value, '.2f'):>7}")
    print(f"{scores.distinct:.0%} distinct, mean length {scores.length:.1f}, {scores.mid_phrase:.0%} stop mid-phrase")
    print(scores.signature)
    if scores.sacrebleu is not None:
        print(f"sacreBLEU {scores.sacrebleu:.2f}\n{scores.sacrebleu_signature}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a file's name is printed as its bytes
    try:
        app(prog_name="reelcap")
    except (reelcap.ReelcapError, OSError) as error:
        sys.exit(f"error: {error}")
