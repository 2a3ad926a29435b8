"""Raw reference captions, with the tokenization that they call for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

from reelcap.base.errors import ReelcapError
from reelcap.base.text.scripts import scored_language
from reelcap.eval.text.tokenize import tokenize


class References:
    """`captions` maps a clip's id to its raw captions. `lang` is the one given, unless their script needs another."""

    def __init__(self, captions: Mapping[str, Sequence[str]], lang: str) -> None:
        self.captions = captions
        self.lang = scored_language(lang, chain.from_iterable(captions.values()))

    @classmethod
    def of_clips(cls, ids: Sequence[str], captions: Mapping[str, Sequence[str]], lang: str) -> Self:
        """Keep the predicted clips, in their order. Raises ReelcapError if there are none, or one has no captions."""
        if not ids:
            raise ReelcapError("There are no predictions to score.")
        if unreferenced := [clip_id for clip_id in ids if not captions.get(clip_id)]:
            raise ReelcapError(
                f"{len(unreferenced)} of {len(ids)} predicted clips have no reference captions in language {lang!r}, "
                f"starting with {unreferenced[0]!r}."
            )
        return cls({clip_id: captions[clip_id] for clip_id in ids}, lang)

    @cached_property
    def tokenized(self) -> dict[str, list[str]]:
        """The tokenized captions of each clip that has any."""
        return {clip_id: self.tokenize(captions) for clip_id, captions in self.captions.items() if captions}

    def tokenize(self, sentences: Iterable[str]) -> list[str]:
        return [tokenize(sentence, self.lang) for sentence in sentences]
