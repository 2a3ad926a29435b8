"""Models by name: one of the package's, or `module:Class` for a user's own."""

from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from reelcap.base.plugins import import_stored, is_import_path
from reelcap.models.captioner.base import Captioner
from reelcap.models.config import ModelConfig
from reelcap.models.policy import Policy

# Each is imported when it is first used.
_MODELS = {
    "cta": "papers.cta:CTA",
    "dcrl": "papers.dcrl:DCRL",
    "hub": "hub.policy:HubPolicy",
    "nic": "papers.nic:NIC",
    "pooled": "pooled:Pooled",
    "vlm": "vlm:VLM",
    "xlsnet": "papers.xlsnet:XLSNet",
}


def model_names() -> list[str]:
    return sorted(_MODELS)


def model_class(name: str) -> type[Captioner] | type[Policy]:
    """Import the class that a recipe's `model.name` selects. Raises ValueError if there is none."""
    if name in _MODELS:
        return resolve_name(f"reelcap.models.{_MODELS[name]}")
    if not is_import_path(name):
        raise ValueError(
            f"there is no model named {name}; model.name is one of {', '.join(model_names())}, or module:Class"
        )
    found = import_stored(name)
    if not (isinstance(found, type) and issubclass(found, Captioner | Policy)):
        raise ValueError(f"{name} is not a subclass of reelcap.extend.Captioner")
    if missing := sorted(found.__abstractmethods__):
        raise ValueError(f"{name} lacks the methods {', '.join(missing)}")
    return found


def policy_class(name: str) -> type[Policy]:
    """A Captioner is only a network, which CaptionerPolicy makes a policy."""
    from reelcap.models.captioner.policy import CaptionerPolicy

    found = model_class(name)
    return found if issubclass(found, Policy) else CaptionerPolicy


def _as_own_config(value: Any) -> Any:
    return model_class(str(value.get("name"))).Config.model_validate(value) if isinstance(value, dict) else value


# A field that is validated by the Config class of the model that its `name` selects.
AnyModelConfig = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_as_own_config)]
