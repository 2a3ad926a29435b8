"""The tokenizers of a shard folder: one for each language, from the training split alone."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from reelcap.base.files import has_sha256
from reelcap.base.storage import Location
from reelcap.base.text.tokenizer import Tokenizer
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import tokenizer_file
from reelcap.datasets.spill import IN_ORDER, SpillList


def training_captions(clips: Iterable[Clip]) -> dict[str, Sequence[str]]:
    captions: dict[str, SpillList[str]] = defaultdict(lambda: SpillList(block=IN_ORDER))
    for clip in clips:
        if clip.split == "train":
            for lang, sentences in clip.captions.items():
                captions[lang].extend(sentences)
    return {lang: captions[lang] for lang in sorted(captions) if captions[lang]}


def train_tokenizers(clips: Iterable[Clip], vocab_size: int | None) -> dict[str, Tokenizer]:
    return {lang: Tokenizer.train(texts, size=vocab_size) for lang, texts in training_captions(clips).items()}


def renew_tokenizers(
    clips: Iterable[Clip], vocab_size: int | None, folder: Location, hashes: dict[str, str], before: Iterable[Clip]
) -> dict[str, Tokenizer]:
    """Like `train_tokenizers`, but keep each of `folder`'s whose captions are the same as in the clips `before`.

    Training again could give other bytes, and so another fingerprint, under which no run would resume.
    """
    old, tokenizers = training_captions(before), {}
    for lang, texts in training_captions(clips).items():
        is_unchanged = lang in hashes and _in_any_order(old.get(lang, ())) == _in_any_order(texts)
        kept = _recover(folder / tokenizer_file(lang), hashes[lang], texts, vocab_size) if is_unchanged else None
        tokenizers[lang] = Tokenizer.train(texts, size=vocab_size) if kept is None else kept
    return tokenizers


def _in_any_order(texts: Iterable[str]) -> int:
    """A hash that the order of the texts does not change."""
    return sum(int.from_bytes(hashlib.sha256(text.encode()).digest()) for text in texts)


def _recover(file: Location, sha256: str, texts: Sequence[str], vocab_size: int | None) -> Tokenizer | None:
    """The tokenizer with this hash: from its file or, if format version 1 trained it, from its captions."""
    if has_sha256(file, sha256):
        return Tokenizer(file.read_bytes())
    plain = Tokenizer.train(texts, size=vocab_size, style="plain")
    return plain if hashlib.sha256(plain.model).hexdigest() == sha256 else None
