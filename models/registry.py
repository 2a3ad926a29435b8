"""Models by name: one of the package's, or `module:Class` for a user's own."""

from importlib import import_module
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from reelcap.models.interface import Captioner, ModelConfig
from reelcap.plugins import import_stored, is_import_path

# The class in the module of each name. It is imported when the model is first used.
_MODELS = {"cta": "CTA", "dcrl": "DCRL", "nic": "NIC", "pooled": "Pooled", "vlm": "VLM", "xlsnet": "XLSNet"}


def model_names() -> list[str]:
    return sorted(_MODELS)


def model_class(name: str) -> type[Captioner]:
    if name in _MODELS:
        return getattr(import_module(f"reelcap.models.{name}"), _MODELS[name])
    if not is_import_path(name):
        raise ValueError(
            f"there is no model named {name}; model.name is one of {', '.join(model_names())}, or module:Class"
        )
    found = import_stored(name)
    if not (isinstance(found, type) and issubclass(found, Captioner)):
        raise ValueError(f"{name} is not a subclass of reelcap.extend.Captioner")
    if missing := sorted(found.__abstractmethods__):
        raise ValueError(f"{name} lacks the methods {', '.join(missing)}")
    return found


def _as_own_config(value: Any) -> Any:
    return model_class(str(value.get("name"))).Config.model_validate(value) if isinstance(value, dict) else value


# A field that is validated by the Config class of the model that its `name` selects.
AnyModelConfig = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_as_own_config)]
