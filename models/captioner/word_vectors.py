"""Word vectors in GloVe's text format: a word and its numbers on each line."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import nn

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tokenizer import END, Tokenizer
from reelcap.models.layers.words import WordLayer


@torch.no_grad()
def load_word_vectors(model: nn.Module, tokenizer: Tokenizer, path: Path) -> None:
    """Start the words that the file has from its vectors, scaled as a whole to the size of the random ones."""
    layer = next(module for module in model.modules() if isinstance(module, WordLayer))
    numbers = {tokenizer.piece(token): token for token in range(END + 1, len(tokenizer))}
    found = read_word_vectors(path, numbers, layer.embedding.shape[1])
    vectors = torch.stack([torch.from_numpy(vector) for vector in found.values()])
    scale = (layer.embedding.square().mean() / vectors.square().mean().clamp(min=1e-12)).sqrt()
    layer.embedding[[numbers[word] for word in found]] = vectors * scale


def read_word_vectors(path: Path, words: Collection[str], width: int) -> dict[str, np.ndarray]:
    """The vectors of those `words` that the file has. A lower-case line wins over one with capitals."""
    vectors: dict[str, np.ndarray] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, *rest = line.split(maxsplit=1) or [""]
                if word.lower() not in words or (word not in words and word.lower() in vectors):
                    continue
                fields = "".join(rest).split()
                # word2vec's header gives two counts, and a few of GloVe's words hold spaces.
                if (len(fields) == 1 and word.isdigit()) or (len(fields) > width and not _is_number(fields[0])):
                    continue
                if len(fields) != width or not all(map(_is_number, fields)):
                    raise ReelcapError(
                        f"{path}, line {number}: expected a word and {width} numbers, the width of the model's "
                        f"embedding, but {len(fields)} values follow {word!r}"
                    )
                vectors[word.lower()] = np.array(fields, np.float32)
    except (OSError, UnicodeError) as error:
        raise ReelcapError(f"cannot read data.glove={path} as UTF-8 text: {error}") from None
    if not vectors:
        raise ReelcapError(f"{path} has none of the captions' words: a line holds a word and numbers, between spaces")
    return vectors


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
