"""What a split's scores say is wrong with its captions, each with a remedy."""

from collections.abc import Iterator, Mapping
from typing import Any

FEW_SCORED_CLIPS = 20
MID_PHRASE_SHARE = 0.1
COMMONEST_SHARE = 0.5
MIN_REPEATS = 3  # two clips with one caption say nothing about the model


def caption_warnings(scores: Mapping[str, Any], clips: int) -> Iterator[str]:
    """Yield a warning for each problem that a split's scores show."""
    if clips < FEW_SCORED_CLIPS:
        yield f"{clips} clips are too few for CIDEr, which weighs words by how few clips have them: hold out more"
    yield from broken_captions(scores, clips).values()


def broken_captions(scores: Mapping[str, Any], clips: int) -> dict[str, str]:
    """Return a warning about the captions themselves for each score that is too high, by that score's name."""
    found = {}
    if (share := scores.get("mid_phrase", 0)) > MID_PHRASE_SHARE:
        found["mid_phrase"] = (
            f'{share:.0%} of the captions stop mid-phrase, as in "a man with a": '
            "leave out any data.max_tokens, and otherwise lower scst.lr or train longer"
        )
    if (share := scores.get("commonest", 0)) > COMMONEST_SHARE and round(share * clips) >= MIN_REPEATS:
        found["commonest"] = (
            f"{share:.0%} of the clips get one and the same caption, so the model hardly looks: check the pictures "
            "with `reelcap shards inspect`, then train longer or at a lower rate"
        )
    return found
