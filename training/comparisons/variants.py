"""A set of variants to compare, from YAML. docs/evaluation.md describes the format."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, ValidationError, model_validator

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import Settings
from reelcap.base.storage import Location
from reelcap.training.config.loading import format_1_recipe, load_recipe, packaged_recipes, parse_yaml
from reelcap.training.config.recipe import Recipe

SET_VERSION = 1
SEED_IS_SET = "a comparison sets each run's seed: use --seeds to say how many"
_PACKAGED = Path(str(resources.files("reelcap"))) / "comparisons"
# A variant's name is a folder's too.
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w+-]{0,63}$")]


class Trial(NamedTuple):
    variant: str
    seed: int
    fold: int | None = None

    def __str__(self) -> str:
        return f"{self.variant} seed {self.seed}" + ("" if self.fold is None else f" fold {self.fold}")

    def folder(self, out: Location) -> Location:
        return out / self.variant / (f"seed-{self.seed}" + ("" if self.fold is None else f"-fold-{self.fold}"))


class Variant(Settings):
    """A variant that names a `model` trains nothing, and scores that variant's model in another way."""

    recipe: str | None = None
    train: dict[str, Any] = Field(default_factory=dict)
    model: str | None = None
    stage: Literal["xe", "scst"] | None = None  # whose best model is scored; unset, the last
    shuffle: bool = False
    translator: str | None = None
    against: str | None = None
    shown: bool = True


class VariantSet(Settings):
    version: int = Field(SET_VERSION, ge=1, le=SET_VERSION)
    recipe: str
    settings: dict[str, Any] = Field(default_factory=dict)
    equal_steps: bool = False
    variants: dict[Name, Variant]

    @property
    def shown(self) -> dict[str, Variant]:
        return {name: variant for name, variant in self.variants.items() if variant.shown}

    @property
    def trained(self) -> list[str]:
        return [name for name, variant in self.variants.items() if variant.model is None]

    def baseline_of(self, name: str) -> str | None:
        baseline = self.variants[name].against or next(iter(self.shown))
        return None if baseline == name else baseline

    def recipe_of(self, name: str, overrides: Mapping[str, Any]) -> Recipe:
        """Resolve a variant's recipe. Its own keys win over `overrides`, and those over the set's settings."""
        variant = self.variants[name]
        base, settings = (variant.recipe, {}) if variant.recipe else (self.recipe, self.settings)
        try:
            recipe = load_recipe(base, settings, overrides, variant.train)
        except ReelcapError as error:
            raise ReelcapError(f"variant {name}: {error}") from None
        if self.equal_steps and (recipe.xe.is_unsized or recipe.scst.is_unsized):
            raise ReelcapError(f"variant {name}: equal_steps needs xe.steps and scst.steps, in place of epochs")
        if self.equal_steps and not recipe.scst.steps:
            spare = load_recipe(base, settings, overrides).scst.steps
            recipe = load_recipe(base, settings, overrides, variant.train, {"xe.steps": recipe.xe.steps + spare})
        return recipe

    def with_format_1_recipes(self) -> Self:
        variants = {
            name: variant.model_copy(update={"recipe": variant.recipe and format_1_recipe(variant.recipe)})
            for name, variant in self.variants.items()
        }
        return self.model_copy(update={"recipe": format_1_recipe(self.recipe), "variants": variants})

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        if not self.shown:
            raise ValueError("it needs a variant that is shown")
        for name, variant in self.variants.items():
            for key, known in (("model", self.trained), ("translator", self.trained), ("against", list(self.shown))):
                if getattr(variant, key) not in (None, *known):
                    raise ValueError(f"the {key} of {name} must be one of {', '.join(known)}")
            if "seed" in self.settings | variant.train:
                raise ValueError(SEED_IS_SET)
            if variant.model and (variant.train or variant.recipe):
                raise ValueError(f"{name} uses the model of {variant.model}, so it takes neither recipe nor train")
        return self


def packaged_sets() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.yaml"))


def load_set(name: str, recipe: str | None = None) -> VariantSet:
    """Read a packaged set or a YAML file, and raise if it is invalid. `recipe` replaces its recipe and settings."""
    path = _PACKAGED / f"{name}.yaml" if name in packaged_sets() else Path(name)
    if not path.is_file():
        raise ReelcapError(f"{name} is neither a file nor a packaged set ({', '.join(packaged_sets())})")
    fields = parse_yaml(path.read_bytes(), name)
    if not isinstance(fields, dict) or not isinstance(fields.get("variants"), dict):
        raise ReelcapError(f"{name} is not a set of variants: it should hold a recipe, and variants by name")
    if isinstance(fields.get("version"), int) and fields["version"] > SET_VERSION:
        raise ReelcapError(f"{name} has version {fields['version']}, above {SET_VERSION}: upgrade reelcap")
    if unquoted := [key for key in fields["variants"] if not isinstance(key, str)]:
        raise ReelcapError(f"{name}: YAML reads a variant's name as {unquoted[0]}, not as text: put it in quotes")
    fields["variants"] = {key: _without_empty_keys(variant or {}) for key, variant in fields["variants"].items()}
    fields = _without_empty_keys(fields)
    for holder in (fields, *fields["variants"].values()):  # a recipe's file is found from the set's
        if isinstance(holder, dict) and holder.get("recipe") not in (None, *packaged_recipes()):
            holder["recipe"] = str(path.parent / str(holder["recipe"]))
    try:
        return VariantSet.model_validate(fields | ({"recipe": recipe, "settings": {}} if recipe else {}))
    except ValidationError as error:
        raise ReelcapError(f"set {name}: {'; '.join(map(_explain, error.errors()))}") from None


def _without_empty_keys(fields: Any) -> Any:
    return {key: value for key, value in fields.items() if value is not None} if isinstance(fields, dict) else fields


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "extra_forbidden":
        known = Variant.model_fields if key.startswith("variants.") else VariantSet.model_fields
        return f"unknown key {key}; use {', '.join(known)}"
    if problem["type"] == "string_pattern_mismatch":
        return f"{key}: a name has letters, digits, _, - and +, and no spaces"
    return f"{key}: {problem['msg']}".removeprefix(": Value error, ")
