"""Write the reference tables in commands.md from the code. `make docs` runs this."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from inspect import cleandoc
from pathlib import Path
from typing import Any

import typer

from reelcap.cli import app

DOCS = Path(__file__).parent
MARKER = "<!-- `make docs` writes the rest of this page from the code. -->"
SHARED_BY = 3  # an option that this many commands take is described once


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def commands(group: Any = None, prefix: str = "reelcap") -> dict[str, Any]:
    """Return every command under its full name, such as `reelcap shards build`."""
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            found |= commands(command, f"{prefix} {name}")
        else:
            found[f"{prefix} {name}"] = command
    return found


def parameter_row(command: Any, parameter: Any) -> tuple[str, str]:
    """Return an argument's or option's name, and its help with its default."""
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
    else:
        name, _ = parameter.get_help_record(typer.Context(command))
        name = re.sub(r" <[^|]*>", "", name)  # keep a list of choices, but not a type
    meaning = parameter.help or ""
    if parameter.default is not None and not parameter.is_flag:
        meaning += f" Default: `{parameter.default}`."
    return f"`{name}`", meaning


def command_sections() -> Iterator[str]:
    """Yield a section for each command, and then one for the options that several commands share."""
    rows = {name: [parameter_row(command, one) for one in command.params] for name, command in commands().items()}
    counts = Counter(row for own in rows.values() for row in own)
    shared = [row for row, count in counts.items() if count >= SHARED_BY and row[0].startswith("`--")]
    for name, command in commands().items():
        usage = [name]
        for parameter, (shown, _) in zip(command.params, rows[name], strict=True):
            if parameter.param_type_name == "argument":
                usage.append(shown.strip("`"))
            elif parameter.required:
                usage.append(f"{parameter.opts[0]} {parameter.name.upper()}")
        yield f"## {name.removeprefix('reelcap ')}"
        yield f"```usage\n{' '.join(usage)}\n```"
        yield cleandoc(command.help)
        yield table(("Parameter", "Meaning"), [row for row in rows[name] if row not in shared])
        if also := [row[0] for row in rows[name] if row in shared]:
            yield f"[Shared options](#shared-options): {', '.join(also)}."
    yield "## Shared options"
    yield table(("Option", "Meaning"), shared)


def pages() -> dict[Path, str]:
    """Return each generated page's text: its own introduction, and then the tables."""
    texts = {}
    for name, sections in {"commands.md": command_sections()}.items():
        introduction, _ = (DOCS / name).read_text().split(MARKER)
        texts[DOCS / name] = introduction + "\n\n".join([MARKER, *sections]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
