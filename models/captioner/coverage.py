"""How much of the training text a run's tokenizers and length limit keep."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

from reelcap.base.errors import ReelcapError
from reelcap.base.text.texts import Texts
from reelcap.base.text.tokenizer import RARE_SHARE, UNKNOWN, Tokenizer
from reelcap.models.config import MOST_TOKENS

FEWEST_TOKENS = 16  # that a model may write, however short its training captions are
FEWEST_FOR_OUTLIER = 20  # texts, for one of them to count as an outlier
MOST_LOST = 0.5  # of the training text; a run that would lose more is refused


@dataclass(frozen=True)
class Coverage:
    """Some texts as one tokenizer sees them. Of very many, only a sample and the longest are tokenized."""

    count: int
    lengths: Counter[int]  # how many texts have so many tokens, without the end mark
    is_estimate: bool
    unknown: float = 0.0  # the share that the tokenizer cannot write
    is_pretrained: bool = True

    @classmethod
    def of_lengths(cls, length_of: Callable[[str], int], texts: Texts) -> Self:
        lengths, scale = Counter(map(length_of, texts.sample)), len(texts) / max(1, len(texts.sample))
        if scale > 1:
            lengths = Counter({length: round(scale * count) for length, count in lengths.items()})
            lengths |= Counter(map(length_of, texts.summary.longest))
        return cls(len(texts), lengths, is_estimate=scale > 1)

    @classmethod
    def measure(cls, tokenizer: Tokenizer, texts: Texts) -> Self:
        has_unknown = False

        def length_of(text: str) -> int:
            nonlocal has_unknown
            has_unknown |= UNKNOWN in (tokens := tokenizer.tokens(text))
            return len(tokens)

        measured = cls.of_lengths(length_of, texts)
        unknown = tokenizer.unknown_share(texts) if has_unknown else 0.0
        return replace(measured, unknown=unknown, is_pretrained=tokenizer.is_pretrained)

    @property
    def full_limit(self) -> int:
        """The limit that cuts no text, as far as MOST_TOKENS."""
        return min(max(FEWEST_TOKENS, max(self.lengths, default=0) + 1), MOST_TOKENS)

    @property
    def usual_limit(self) -> int:
        """Twice what the texts need without the longest hundredth, or the longest one of twenty or more."""
        outliers, lengths = max(self.count // 100, self.count >= FEWEST_FOR_OUTLIER), sorted(self.lengths, reverse=True)
        as_long = zip(lengths, accumulate(self.lengths[length] for length in lengths), strict=True)
        usual = next((length for length, count in as_long if count > outliers), 0)
        return min(self.full_limit, max(FEWEST_TOKENS, 2 * usual + 1))

    def check(self, max_tokens: int, side: str) -> list[str]:
        """Return warnings about any loss but that of the rarest words. Raises if most of the text would be lost."""
        tokens = sum(length * count for length, count in self.lengths.items())
        cut = sum(max(0, length - max_tokens) * count for length, count in self.lengths.items()) / max(1, tokens)
        if (lost := 1 - (1 - cut) * (1 - self.unknown)) > MOST_LOST:
            cause = self._too_rare() if self.unknown > cut else f"it is {self._cut_short(max_tokens)}"
            raise ReelcapError(f"{lost:.0%} of the {side} text would be lost, as {cause}")
        warnings = []
        if self.unknown > (0 if self.is_pretrained else RARE_SHARE):
            warnings.append(f"{self.unknown:.1%} of the {side} text is left out, as {self._too_rare()}")
        if long := sum(count for length, count in self.lengths.items() if length >= max_tokens):
            some = f"about {long}" if self.is_estimate else long
            warnings.append(f"{some} of the {self.count} {side} sentences are {self._cut_short(max_tokens)}")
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
