"""Where in a clip a model looks as it writes each token."""

from collections.abc import Iterator, Mapping, Sequence

import torch

from reelcap.datasets.examples import StoredExample
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches, with_references

# A token as text, and the share of the attention that each frame had.
TokenAttention = tuple[str, list[float]]


@torch.no_grad()
def caption_attention(
    model: Model, shards: ShardFolder, stored: Sequence[StoredExample], captions: Mapping[str, str]
) -> Iterator[list[TokenAttention]]:
    """Follow the attention through each example's caption. The lists are empty for a model that has none."""
    processor, captioned = model.processor, [with_references(one, [captions[one.example.id]]) for one in stored]
    for batch in stored_batches(model, shards, captioned):
        weights = model.policy.eval().frame_attention(batch)
        for row, tokens in enumerate(batch.references.sentences.lists()):
            pieces = map(processor.piece, tokens[:-1] if processor.has_ended(tokens) else tokens)
            yield list(zip(pieces, weights[row].tolist(), strict=False)) if weights else []
