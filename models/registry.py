"""Models by name. A new model is one file and one call of `register`."""

from importlib import import_module
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from reelcap.models.interface import Captioner, ModelConfig

_MODELS: dict[str, str] = {}


def register(name: str, location: str) -> None:
    """`location` is "module:Class". The module is imported when the model is first used."""
    _MODELS[name] = location


def model_names() -> list[str]:
    return sorted(_MODELS)


def model_class(name: str) -> type[Captioner]:
    if name not in _MODELS:
        raise ValueError(f"there is no model named {name}; model.name is one of {', '.join(model_names())}")
    module, _, attribute = _MODELS[name].partition(":")
    return getattr(import_module(module), attribute)


def _as_own_config(value: Any) -> Any:
    return model_class(str(value.get("name"))).Config.model_validate(value) if isinstance(value, dict) else value


# A field that is validated by the Config class of the model that its `name` selects.
AnyModelConfig = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_as_own_config)]

register("cta", "reelcap.models.cta:CTA")
register("dcrl", "reelcap.models.dcrl:DCRL")
register("nic", "reelcap.models.nic:NIC")
register("xlsnet", "reelcap.models.xlsnet:XLSNet")
