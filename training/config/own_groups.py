"""The groups of recipe keys that a model declares for its own stages and parts."""

from collections.abc import Set
from typing import Any

from reelcap.base.settings import Settings
from reelcap.models.registry import model_class, model_names

OWN_GROUPS = ("own_stages", "own_parts")


def gather_own_groups(fields: Any, shared: Set[str], part: type[Settings]) -> Any:
    """Move the model's own groups under OWN_GROUPS, and fill in their defaults. `shared` are every recipe's keys.

    Another model's groups are dropped, since a comparison gives its variants the same keys and stored recipes list them
    all. Raises ValueError if such a group asks to tune a part, as that would silently do nothing.
    """
    try:
        name = str(fields["model"]["name"])
        config = model_class(name).Config
    except (KeyError, TypeError, ValueError):  # the model's field reports this, and no other group can be judged
        return {key: fields[key] for key in fields if key in shared} if isinstance(fields, dict) else fields
    if internal := fields.keys() & OWN_GROUPS:
        raise ValueError(f"unknown key {min(internal)}: write a model's own groups beside the others")
    fields = dict(fields)
    stages = {group: stage.defaults for group, stage in config.own_stages.items()}
    for kind, groups in zip(OWN_GROUPS, (stages, config.own_parts), strict=True):
        fields[kind] = {group: _over(defaults, fields.pop(group, None)) for group, defaults in groups.items()}
    for group in fields.keys() - shared - set(OWN_GROUPS):
        for other in (model_class(model).Config for model in model_names()):
            if group in other.own_parts:
                unset = part(**other.own_parts[group]).model_dump()
                if _over(unset, fields[group]) != unset:
                    raise ValueError(f"{name} has no {group} part: leave out the {group} keys")
            if group in (*other.own_parts, *other.own_stages):
                del fields[group]
                break
    return fields


def _over(defaults: Any, given: Any) -> Any:
    return {**defaults, **(given or {})} if isinstance(given, dict | None) else given
