"""A pretrained language model's own tokenizer, behind reelcap's numbers for the special tokens."""

from collections.abc import Iterable, Sequence

import tokenizers

from reelcap.base.text.normalisation import Style, prepared
from reelcap.base.text.texts import Texts
from reelcap.base.text.tokenizer import SPECIAL_COUNT, UNKNOWN, Tokenizer


class PretrainedTokenizer(Tokenizer):
    """Token n is the published token `ids[n]`. Any other is unknown."""

    is_pretrained = True

    def __init__(self, model: bytes, style: Style, ids: Sequence[int]) -> None:
        self.model, self.style, self._published = model, style, ids
        self._numbers = {token: number for number, token in enumerate(ids) if number >= SPECIAL_COUNT}
        self._whole = tokenizers.Tokenizer.from_buffer(model)
        self._whole.no_padding()
        self._whole.no_truncation()
        self._whole.encode_special_tokens = True  # "</s>" in a caption is text

    def __len__(self) -> int:
        return len(self._published)

    def published_ids(self, captions: Texts) -> set[int]:
        """The tokens that the captions use. Beyond their sample, each different word is tokenized by itself."""
        words = captions.word_counts(self.style).words if len(captions) > len(captions.sample) else ()
        return {token for caption in (*captions.sample, *words) for token in self._split(prepared(caption, self.style))}

    def unknown_share(self, captions: Iterable[str]) -> float:
        """Of their characters, as one unknown token can stand for a whole Chinese sentence."""
        texts = [prepared(caption, self.style) for caption in Texts.of(captions).sample]
        spelt = sum(len(self.decode(self._numbered(text)).replace(" ", "")) for text in texts)
        return max(0.0, 1 - spelt / max(1, sum(len(text.replace(" ", "")) for text in texts)))

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self._whole.decode([self._published[at] for at in tokens if at >= SPECIAL_COUNT]).split())

    def pieces(self) -> list[str]:
        return [*map(str, range(-SPECIAL_COUNT, 0)), *map(str, self._published[SPECIAL_COUNT:])]

    def piece(self, token: int) -> str:
        return self.decode([token]) if token >= SPECIAL_COUNT else "</s>"

    def _numbered(self, text: str) -> list[int]:
        return [self._numbers.get(token, UNKNOWN) for token in self._split(text)]

    def _split(self, text: str) -> list[int]:
        """After a space, a first word has the token that it has anywhere else."""
        return self._whole.encode(f" {text}", add_special_tokens=False).ids if text else []
