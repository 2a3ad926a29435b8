"""Write the reference tables in commands.md and recipes.md from the code. `make docs` runs this."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from inspect import cleandoc
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from reelcap.cli import app
from reelcap.extend import ModelConfig
from reelcap.models.registry import model_class, model_names
from reelcap.training.config.own_groups import OWN_GROUPS
from reelcap.training.config.recipe import PartConfig, Recipe, StageConfig

DOCS = Path(__file__).parent
MARKER = "<!-- `make docs` writes the rest of this page from the code. -->"
SHARED_BY = 3  # an option that this many commands take is described once
KEY_HEADER = ("Key", "Default", "Meaning")
Row = tuple[str, ...]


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
        for parameter, (label, _) in zip(command.params, rows[name], strict=True):
            if parameter.param_type_name == "argument":
                usage.append(label.strip("`"))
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


def groups() -> dict[str, type[BaseModel]]:
    """Return the settings class of each group of keys that every recipe has, apart from the model's."""
    defaults = {name: field.default for name, field in Recipe.model_fields.items()}
    return {name: type(default) for name, default in defaults.items() if isinstance(default, BaseModel)}


def meaning(settings: type[BaseModel], key: str) -> str:
    """Return a key's description, with its choices or its maximum. Raises ValueError if it has none."""
    fields = (getattr(base, "model_fields", {}).get(key) for base in settings.__mro__)
    text = next((field.description for field in fields if field and field.description), None)
    if text is None:
        raise ValueError(f"{settings.__name__}.{key} needs Field(description=...)")
    field = settings.model_fields[key]
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal:
            text += ". Choices: " + ", ".join(f"`{choice}`" for choice in get_args(kind))
    for bound in field.metadata:
        if getattr(bound, "le", 1) > 1:
            text += f". At most {bound.le:,}"
    return text


def shown(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return f"`{value}`"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def default(settings: type[BaseModel], key: str) -> str:
    field = settings.model_fields[key]
    return "" if field.is_required() else shown(field.default)


def key_rows(prefix: str, settings: type[BaseModel], without: Container[str] = ()) -> list[Row]:
    keys = [key for key in settings.model_fields if key not in without]
    return [(f"`{prefix}{key}`", default(settings, key), meaning(settings, key)) for key in keys]


def model_rows(config: type[ModelConfig]) -> list[Row]:
    """Return a model's own keys, the common ones whose defaults it changes, and the groups that it adds."""
    common = key_rows("model.", ModelConfig)
    rows = [row for row in key_rows("model.", config) if row not in common]
    for name, defaults in config.own_parts.items():
        for key, value in PartConfig(**defaults):
            rows.append((f"`{name}.{key}`", shown(value), meaning(PartConfig, key)))
    for name, stage in config.own_stages.items():
        defaults = ", ".join(f"`{key}` {shown(value)}" for key, value in stage.defaults.items())
        rows.append((f"`{name}.*`", defaults, f"The [stage keys](#stages) of the {stage.title}, which trains first"))
    return rows


def recipe_sections() -> Iterator[str]:
    """Yield the sections of general keys, of the stages' keys, and of each model's keys."""
    stages = {name: settings for name, settings in groups().items() if issubclass(settings, StageConfig)}
    general = key_rows("", Recipe, without={"model", *groups(), *OWN_GROUPS})
    for name, settings in groups().items():
        if name not in stages:
            general += key_rows(f"{name}.", settings)
    yield "## General keys"
    yield table(KEY_HEADER, general)

    shared = [
        (f"`{key}`", *(default(settings, key) for settings in stages.values()), meaning(StageConfig, key))
        for key in StageConfig.model_fields
    ]
    own = [key_rows(f"{name}.", settings, without=StageConfig.model_fields) for name, settings in stages.items()]
    yield "## Stages"
    yield "Each stage has these keys, as in `xe.steps`. `xe` is cross-entropy, and `scst` is self-critical training."
    yield table(("Key", *(f"`{name}`" for name in stages), "Meaning"), shared)
    yield table(KEY_HEADER, chain(*own))

    yield "## Models"
    yield table(KEY_HEADER, key_rows("model.", ModelConfig))
    for name in model_names():
        yield f"### {name}"
        yield table(KEY_HEADER, model_rows(model_class(name).Config))


def pages() -> dict[Path, str]:
    """Return each generated page's text: its own introduction, and then the tables."""
    texts = {}
    for name, sections in {"commands.md": command_sections(), "recipes.md": recipe_sections()}.items():
        introduction, _ = (DOCS / name).read_text().split(MARKER)
        texts[DOCS / name] = introduction + "\n\n".join([MARKER, *sections]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
