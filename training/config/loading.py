"""Reading a recipe from YAML, with dotted overrides, and explaining what is wrong with one."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from reelcap.base.errors import ReelcapError
from reelcap.base.plugins import import_named, is_import_path
from reelcap.base.storage import locate
from reelcap.inference.model_folder import read_card
from reelcap.models.registry import model_class
from reelcap.training.config.own_groups import OWN_GROUPS
from reelcap.training.config.recipe import RECIPE_VERSION, PartConfig, Recipe, StageConfig

_PACKAGED = Path(str(resources.files("reelcap"))) / "recipes"
SAME_MODEL = "use the recipe finetune, and set no model key that changes a shape"
_NAMES = ("model.name", "scst.reward")  # letter case does not matter in these, as in every choice from a list


def packaged_recipes() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def format_1_recipe(name: str) -> str:
    """Name the file of a packaged recipe as format 1 had it. Any other name stays as it is."""
    file = _PACKAGED / "format-1" / f"{name}.yaml"
    return str(file) if name in packaged_recipes() and file.is_file() else name


def revised_recipes() -> Iterator[tuple[Recipe, Recipe]]:
    """Yield each packaged recipe that has changed since format 1, as it was and as it is."""
    for file in sorted(_PACKAGED.glob("format-1/*.yaml")):
        yield load_recipe(str(file)), load_recipe(file.stem)


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments, with each value read as YAML."""
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise ReelcapError(f"{argument} is not KEY=VALUE, such as xe.steps=100")
        overrides[key.strip()] = parse_yaml(value, argument)
    return overrides


def load_recipe(name: str, *overrides: Mapping[str, Any] | None) -> Recipe:
    """`name` is a packaged recipe or a YAML file. Later overrides win."""
    path = _PACKAGED / f"{name}.yaml" if name in packaged_recipes() else Path(name)
    if not path.is_file():
        raise ReelcapError(f"{name} is neither a file nor a packaged recipe ({', '.join(packaged_recipes())})")
    written = parse_yaml(path.read_bytes(), name)
    if not isinstance(written, dict):
        raise ReelcapError(f"{name} is not a recipe: it should hold keys such as model and xe")
    fields: dict[str, Any] = {}
    given = list(_dotted(written))
    if repeated := [key for key, count in Counter(key for key, _ in given).items() if count > 1]:
        raise ReelcapError(f"{name}: {repeated[0]} appears twice")
    for key, value in (*given, *(pair for layer in overrides for pair in _dotted(layer or {}))):
        _assign(fields, key, value)
    if isinstance(fields.get("version"), int) and fields["version"] > RECIPE_VERSION:
        raise ReelcapError(f"{name} has version {fields['version']}, above {RECIPE_VERSION}: upgrade reelcap")
    if isinstance(model := fields.get("model"), dict) and is_import_path(str(model.get("name"))):
        import_named(model["name"])
    if fields.get("start_from"):
        fields["model"] = _inherited_model(fields)
    elif "model" not in fields:
        raise ReelcapError(f"recipe {name} names no model: set model.name, or give a trained model with --from")
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem, fields) for problem in error.errors())
        raise ReelcapError(f"recipe {name}: {'; '.join(problems)}") from None


def _inherited_model(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `model` group of a recipe that has `start_from`: the folder's, under the keys that the recipe gives."""
    trained, own = read_card(locate(str(fields["start_from"]))).model, fields.get("model") or {}
    settings = trained.model_dump()
    if not isinstance(own, dict) or any(own.get(key, settings[key]) != settings[key] for key in trained.fixed_keys):
        raise ReelcapError(f"{fields['start_from']} is a {trained.name} model that is not the recipe's: {SAME_MODEL}")
    return settings | own


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ReelcapError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ReelcapError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        # A mapping that is given for a key, such as scst.reward, replaces the old one whole.
        if isinstance(value, Mapping) and "." not in f"{prefix}{key}":
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _assign(fields: dict[str, Any], key: str, value: Any) -> None:
    field = Recipe.model_fields.get(key)
    is_group = isinstance(fields.get(key), Mapping) or (field and isinstance(field.default, BaseModel))
    if value is None and is_group:  # a group with nothing under it changes nothing
        return
    *groups, last = key.split(".")
    for group in groups:
        # A copy, as the mapping may be the caller's.
        fields[group] = dict(fields[group]) if isinstance(fields.get(group), Mapping) else {}
        fields = fields[group]
    fields[last] = value.lower() if key in _NAMES and isinstance(value, str) and ":" not in value else value


def _explain(problem: ErrorDetails, fields: dict[str, Any]) -> str:
    key = ".".join([str(part) for part in problem["loc"] if part not in OWN_GROUPS][:2])
    if problem["type"] == "extra_forbidden":
        value = problem["input"]
        key += f".{next(iter(value))}" if isinstance(value, dict) else ""
        return f"unknown key {key}; did you mean {_nearest_key(key, fields)}?"
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "model_type":
        return f"{key} is a group of keys, not a value; one of them is {_nearest_key(key + '.name', fields)}"
    if key == "scst.reward":
        return f"{key} is a name, or a number for each metric, such as {{cider: 1, bleu4: 0.5}}"
    if key == "cluster.workers":
        return f"{key} is a positive number, or [fewest, most]"
    return f"{key}={problem['input']}: {problem['msg'].replace('Input', 'it', 1)}"


def _nearest_key(key: str, fields: dict[str, Any]) -> str:
    groups: dict[str, Any] = {
        name: field.annotation for name, field in Recipe.model_fields.items() if name not in OWN_GROUPS
    }
    with suppress(KeyError, TypeError, ValueError):  # a wrong model.name is reported by itself
        groups["model"] = config = model_class(str(fields["model"]["name"])).Config
        groups |= dict.fromkeys(config.own_stages, StageConfig) | dict.fromkeys(config.own_parts, PartConfig)
    valid = []
    for name, group in groups.items():
        is_group = isinstance(group, type) and issubclass(group, BaseModel)
        valid += [f"{name}.{inner}" for inner in group.model_fields] if group and is_group else [name]
    same_name = [candidate for candidate in valid if candidate.endswith(f".{key.lower()}")]
    return difflib.get_close_matches(key.lower(), same_name or valid, n=1, cutoff=0)[0]
