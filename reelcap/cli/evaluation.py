"""`reelcap evaluate`, `score` and `report`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import reelcap
from reelcap.cli import options

app = Typer()


@app.command()
def evaluate(
    model: options.Model,
    data: options.Data,
    split: options.Split = "test",
    predictions: Annotated[str | None, Option(help="Write the captions to this JSON file, as COCO results.")] = None,
    beam: options.Beam = None,
    precision: options.Precision = None,
    samples: options.Samples = None,
    ensemble: options.Ensemble = None,
    shuffle: Annotated[bool, Option("--shuffle", help="A control: give each clip another clip's pictures.")] = False,
    mask_source: Annotated[
        float | None, Option(help="Hide this share, 0 to 1, of the content words to translate. Default: as trained.")
    ] = None,
    references: options.References = None,
    translator: options.Translator = None,
    lang: options.TargetLang = None,
    prompt: options.Prompt = None,
    frames: options.Frames = None,
    workers: options.Workers = None,
    meteor: options.Meteor = True,
    media: options.Media = None,
    clip_model: options.ClipModel = None,
    fluency: options.Fluency = False,
    fluency_model: options.FluencyModel = None,
    per_clip: options.PerClip = None,
    as_json: options.Json = False,
) -> None:
    """Caption or translate a split and score it. The shards need the encoder and frames that the model trained on."""
    evaluation = reelcap.evaluate(**options.api_arguments(locals()))
    _print_scores(evaluation.scores, as_json)


@app.command()
def score(
    predictions: Annotated[Path, Argument(help="Output of `caption`, COCO results, or a table of id and caption.")],
    references: Annotated[list[Path], Argument(help="Annotation files, in any format that `shards build` reads.")],
    lang: Annotated[str, Option(help="The language to score, as a code or a name.")] = "en",
    columns: options.Columns = None,
    subset: Annotated[bool, Option("--subset", help="Score only the clips that have a prediction.")] = False,
    meteor: options.Meteor = True,
    media: options.Media = None,
    clip_model: options.ClipModel = None,
    fluency: options.Fluency = False,
    fluency_model: options.FluencyModel = None,
    per_clip: options.PerClip = None,
    as_json: options.Json = False,
) -> None:
    """Score any model's captions against references. Without --subset, they must cover whole splits."""
    arguments = options.api_arguments(locals())
    from reelcap.datasets.annotations import parse_columns

    arguments["columns"] = parse_columns(columns) if columns else None
    _print_scores(reelcap.score(**arguments), as_json)


@app.command()
def report(
    models: Annotated[
        list[str],
        Argument(help="Models to compare with the first, or a run for its two stages; or one output of `caption`."),
    ],
    data: Annotated[
        list[str] | None, Option(help="For models: a shard folder, or one for each if their encoders differ.")
    ] = None,
    out: Annotated[str, Option(help="The HTML file to write. It replaces only an unedited report.")] = "report.html",
    split: options.Split = "test",
    clips: Annotated[int, Option(help="Clips to show besides the worst. Scores and counts cover all.")] = 100,
) -> None:
    """Write one page with the frames and captions of some clips.

    For models it has their scores and attention. For captions it has the least confident ones and the failures.
    """
    if data or len(models) > 1:
        for name, scores in reelcap.report(models, data=data or [], out=out, split=split, clips=clips).items():
            print(f"{name}: CIDEr {scores.cider:.1f}")
    else:
        for name, count in reelcap.report_captions(models[0], out=out, clips=clips).items():
            print(f"{name}: {count:,}")
    print(f"The report is {out}")


def _print_scores(scores: "reelcap.Scores", as_json: bool) -> None:
    for note in scores.notes:
        print(note, file=sys.stderr)
    if as_json:
        print(json.dumps(scores.as_dict()))
        return
    bleu = {f"BLEU-{order}": getattr(scores, f"bleu{order}") for order in (1, 2, 3, 4)}
    for name, value in (bleu | {"METEOR": scores.meteor, "ROUGE-L": scores.rouge_l, "CIDEr": scores.cider}).items():
        print(f"{name:8}{'null' if value is None else format(value, '.2f'):>7}")
    print(
        f"{scores.distinct:.0%} distinct, mean length {scores.length:.1f}, {scores.mid_phrase:.0%} stop mid-phrase, "
        f"{scores.broken:.0%} are broken, {scores.repetition:.0%} of bigrams repeat"
    )
    if scores.stock_phrase:
        print(
            f'"{scores.stock_phrase}" is in {scores.stock_phrase_share:.0%} of the captions '
            f"and {scores.stock_phrase_reference_share:.0%} of the references"
        )
    if scores.clip_score is not None:
        print(
            f"CLIPScore {scores.clip_score:.2f}, {scores.ref_clip_score:.2f} with references, "
            f"{scores.self_retrieval:.0%} find their own clip"
        )
    if scores.perplexity is not None:
        print(f"Perplexity {scores.perplexity:.1f}, and {scores.reference_perplexity:.1f} for the references")
    print(scores.signature)
    if scores.sacrebleu is not None:
        print(f"sacreBLEU {scores.sacrebleu:.2f}\n{scores.sacrebleu_signature}")
