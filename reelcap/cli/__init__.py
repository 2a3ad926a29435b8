"""The `reelcap` command. Results go to standard output; progress, notes and errors to standard error.

The manual's command reference is generated from the help texts. Commands import heavy libraries only when they run.
"""

import io
import sys
from typing import Annotated

import typer

import reelcap
from reelcap.base.garbage import postpone_full_collections
from reelcap.cli import evaluation, inference, shards, training

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (shards, training, inference, evaluation):
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"reelcap {reelcap.__version__}")
        raise typer.Exit


@app.callback()
def main_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train models that describe video and images, and translate with their help."""


def main() -> None:
    """Run a command. A mistake that the user can fix ends it with one line and exit status 1."""
    postpone_full_collections()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a file's name is printed as its bytes
    try:
        app(prog_name="reelcap")
    except (reelcap.ReelcapError, OSError) as error:
        sys.exit(f"error: {error}")
