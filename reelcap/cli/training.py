"""`reelcap demo`, `train` and `compare`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import reelcap
from reelcap.cli.options import Data, Json, Meteor, References, Split, api_arguments

Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe keys to change, such as xe.steps=100.")
]

app = Typer()


@app.command()
def demo(out: Annotated[Path, Option(help="Where to put the clips, shards and run.")] = Path("reelcap-demo")) -> None:
    """Render synthetic clips, train on them and caption unseen ones. Nothing is downloaded."""
    from reelcap.demo import run_demo

    run_demo(out)


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A YAML file, or a packaged recipe such as best-small or finetune.")],
    data: Data,
    out: Annotated[str, Option(help="The run's folder, local or on S3. The best model is left in OUT/model.")],
    overrides: Overrides = None,
    start_from: Annotated[
        str | None, Option("--from", help="A model folder to fine-tune. The shards need that model's encoder.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check everything, print the resolved recipe and the plan, and write nothing.")
    ] = False,
) -> None:
    """Train a model. Ctrl-C saves a checkpoint and stops, and the same command resumes."""
    from reelcap.eval.scores import METRIC_TITLES, main_metric
    from reelcap.training.config.loading import parse_overrides
    from reelcap.training.config.recipe import STAGE_TITLES

    settings = parse_overrides(overrides or []) | ({"start_from": start_from} if start_from else {})
    if dry_run:
        from reelcap.api.dry_run import describe_run

        with redirect_stdout(sys.stderr):  # Ray prints its warnings on standard output
            description = describe_run(recipe, data, out, settings)
        print(description)
        return
    with redirect_stdout(sys.stderr):
        result = reelcap.train(recipe, data=data, out=out, overrides=settings)
    for name, stage in result.stages.items():
        if stage.scores:
            metric = main_metric(stage.scores)
            score = f"{METRIC_TITLES[metric]} {stage.scores[metric]:.1f}"
            print(f"Best {STAGE_TITLES[name]} model: validation {score} at step {stage.step}")
    print(f"The model is in {out.rstrip('/')}/model. To see the run:\n{result.mlflow_ui}")


@app.command()
def compare(
    variants: Annotated[str, Argument(help="A YAML file of variants, or a packaged set such as dcrl-ablation.")],
    data: Data,
    out: Annotated[str, Option(help="The folder for all the runs, local or on S3. Each is in OUT/VARIANT/seed-N.")],
    overrides: Overrides = None,
    seeds: Annotated[int, Option(help="Runs of each variant, from 1 to 100. Their seeds count from 0.")] = 3,
    folds: Annotated[
        int | None, Option(help="Split the clips anew so many times, from 2 to 20, so that each is tested once.")
    ] = None,
    recipe: Annotated[str | None, Option(help="A recipe to vary, in place of the set's recipe and settings.")] = None,
    split: Split = "test",
    references: References = None,
    parallel: Annotated[int, Option(help="The number of runs that train at the same time.")] = 1,
    meteor: Meteor = True,
    as_json: Json = False,
) -> None:
    """Train variants of a recipe over several seeds, and print a table of their scores.

    A variant's own keys win over KEY=VALUE. The same command skips what is done, and a larger --seeds adds runs.
    """
    arguments = api_arguments(locals())
    from reelcap.training.config.loading import parse_overrides

    arguments["overrides"] = parse_overrides(overrides or [])
    with redirect_stdout(sys.stderr):
        comparison = reelcap.compare(**arguments)
    print(json.dumps(asdict(comparison)) if as_json else comparison.markdown())
    if comparison.figure:
        print(f"The figure is {comparison.figure}", file=sys.stderr)
    print(f"To see the runs:\n{comparison.mlflow_ui}", file=sys.stderr)
