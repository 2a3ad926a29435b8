"""How much of the training text a run's tokenizers and length limit keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import Self

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tokenizer import RARE_SHARE, UNKNOWN, Tokenizer
from reelcap.models.config import MOST_TOKENS

FEWEST_TOKENS = 16  # that a model may write, however short its training captions are
FEWEST_FOR_OUTLIER = 20  # texts, for one of them to count as an outlier
MOST_LOST = 0.5  # of the training text; a run that would lose more is refused


@dataclass(frozen=True)
class Coverage:
    """Some texts as one tokenizer sees them."""

    lengths: list[int]  # in tokens, without the end mark
    unknown: float  # the share that the tokenizer cannot write
    is_pretrained: bool

    @classmethod
    def measure(cls, tokenizer: Tokenizer, texts: Sequence[str]) -> Self:
        rows = [(len(tokens), UNKNOWN in tokens) for tokens in map(tokenizer.tokens, texts)]
        unknown = tokenizer.unknown_share(texts) if any(has_unknown for _, has_unknown in rows) else 0.0
        return cls([length for length, _ in rows], unknown, tokenizer.is_pretrained)

    @property
    def full_limit(self) -> int:
        """The limit that cuts no text, as far as MOST_TOKENS."""
        return min(max(FEWEST_TOKENS, max(self.lengths, default=0) + 1), MOST_TOKENS)

    @property
    def usual_limit(self) -> int:
        """Twice what the texts need without the longest hundredth, or the longest one of twenty or more."""
        outliers = max(len(self.lengths) // 100, len(self.lengths) >= FEWEST_FOR_OUTLIER)
        longest = nlargest(outliers + 1, self.lengths)
        return min(self.full_limit, max(FEWEST_TOKENS, 2 * min(longest, default=0) + 1))

    def check(self, max_tokens: int, side: str) -> list[str]:
        """Return warnings about any loss but that of the rarest words. Raises if most of the text would be lost."""
        cut = sum(max(0, length - max_tokens) for length in self.lengths) / max(1, sum(self.lengths))
        if (lost := 1 - (1 - cut) * (1 - self.unknown)) > MOST_LOST:
            cause = self._too_rare() if self.unknown > cut else f"it is {self._cut_short(max_tokens)}"
            raise ReelcapError(f"{lost:.0%} of the {side} text would be lost, as {cause}")
        warnings = []
        if self.unknown > (0 if self.is_pretrained else RARE_SHARE):
            warnings.append(f"{self.unknown:.1%} of the {side} text is left out, as {self._too_rare()}")
        if count := sum(length >= max_tokens for length in self.lengths):
            warnings.append(f"{count} of the {len(self.lengths)} {side} sentences are {self._cut_short(max_tokens)}")
        return warnings

    def _too_rare(self) -> str:
        if self.is_pretrained:
            return "the tokenizer cannot spell it: choose a model.language that can, such as gpt2"
        return (
            "its words are too rare for the tokenizer: leave out data.min_count and data.max_vocabulary, "
            "or set data.tokenizer=subword"
        )

    def _cut_short(self, max_tokens: int) -> str:
        remedy = f"leave out data.max_tokens, or set it to {self.full_limit}"
        if max_tokens >= MOST_TOKENS:
            remedy = "no limit can be higher, so shorten them, or choose a tokenizer with longer tokens"
        return f"cut short at {max_tokens} tokens: {remedy}"
