"""Matching the ids of predictions to those of the references."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from reelcap.base.errors import ReelcapError

_IDS_SHOWN = 5
_FILE_EXTENSION = re.compile(r"\.(?:[a-z]{2,4}\d?|m4v|3gp)$", re.IGNORECASE)
_FINAL_NUMBER = re.compile(r"[0-9]+$")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")


def match_predictions(
    predictions: Sequence[tuple[str | int, str]], reference_ids: Collection[str], *, subset: bool = False
) -> dict[str, str]:
    """Key each caption by its reference id: the same string, or else the one id that ends in the same number.

    Raises ReelcapError for an ambiguous, unknown or repeated id and, unless `subset` is set, for a missing one.
    """
    known = set(reference_ids)
    by_number = _group_by_final_number(reference_ids)
    matched, unknown = [], []
    for given_id, caption in predictions:
        name = str(given_id)
        candidates = [name] if name in known else by_number.get(_LEADING_ZEROS.sub("", name), [])
        if len(candidates) > 1:
            raise ReelcapError(
                f"Prediction id {name} is ambiguous: it could be {first_few(candidates)}. Give the ids in full."
            )
        if candidates:
            matched.append((candidates[0], caption))
        else:
            unknown.append(name)

    if unknown:
        raise ReelcapError(
            f"{len(unknown)} of {len(predictions)} predictions have ids that are not in the references: "
            f"{first_few(unknown)}. Reference ids look like {first_few(list(reference_ids))}. "
            "Check that both files are of the same data set and split."
        )
    if repeated := [name for name, count in Counter(name for name, _ in matched).items() if count > 1]:
        raise ReelcapError(f"There is more than one prediction for {first_few(repeated)}. Keep one for each clip.")
    captions = dict(matched)
    if not subset and (missing := [name for name in reference_ids if name not in captions]):
        raise ReelcapError(
            f"{len(missing)} of {len(known)} reference clips have no prediction: {first_few(missing)}. "
            "Add them, or pass --subset to score only the predicted clips."
        )
    return captions


def _group_by_final_number(ids: Collection[str]) -> dict[str, list[str]]:
    """Keys have no leading zeros. A file extension is passed over, so the number of `clip7.mp4` is 7."""
    groups = defaultdict(list)
    for name in ids:
        if number := _FINAL_NUMBER.search(_FILE_EXTENSION.sub("", name)):
            groups[_LEADING_ZEROS.sub("", number[0])].append(name)
    return groups


def first_few(names: Sequence[str]) -> str:
    """List names for a message, and count those that do not fit."""
    shown = ", ".join(map(repr, names[:_IDS_SHOWN]))
    return f"{shown} and {len(names) - _IDS_SHOWN} more" if len(names) > _IDS_SHOWN else shown
