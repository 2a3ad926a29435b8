"""Scoring and generating after a shared prefix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from reelcap.models.batch import Completions
from reelcap.models.hub.chat import PER_TOKEN, Inputs
from reelcap.models.hub.plain_decoder import prompt_positions
from reelcap.models.hub.shared_prefix import Continuation, KeysAndValues, lay_out
from reelcap.models.hub.token_scores import log_softmax, token_log_probs
from reelcap.models.hub.visual_tokens import encoder_outputs


@dataclass(frozen=True)
class Prefix:
    """Some clips' prompts. Each one's last token is left for its sentences to begin with."""

    cache: KeysAndValues
    lengths: Tensor  # [clips], of the cached tokens
    last_tokens: Tensor  # [clips]
    last_positions: Tensor  # [clips], or [axes, clips] where a position has several axes

    def key_times(self) -> Tensor:
        """[clips, keys]: where each key is in its prompt."""
        width = next(iter(self.cache.values()))[0].shape[2]
        return torch.arange(width, device=self.lengths.device).expand(len(self.lengths), -1)


@dataclass(frozen=True)
class State:
    """A clip's cache holds the keys of all its sentences, so moving rows moves no keys."""

    clips: Tensor  # [rows]
    time: int = 0
    cache: KeysAndValues | None = None
    visible: Tensor | None = None  # [rows, keys]
    key_times: Tensor | None = None  # [clips, keys]


class SharedDecoder:
    def __init__(self, network: Any) -> None:
        self.network = network

    def prefill(self, clips: Sequence[Inputs]) -> Prefix:
        """Read the prompts in one batch. They are padded on the right, where no real token looks."""
        names = [name for name in PER_TOKEN if name in clips[0]]
        tokens = {name: pad_sequence([clip[name][0, :-1] for clip in clips], batch_first=True) for name in names}
        width, positions = tokens["input_ids"].shape[1], [prompt_positions(self.network, clip) for clip in clips]
        onward = torch.arange(1, width + 1, device=self.network.device)
        padded = torch.cat([torch.cat([own, own[..., -1:] + onward], -1)[..., :width] for own in positions], -2)
        cache: KeysAndValues = {}
        visual = encoder_outputs(clips, self.network.get_input_embeddings().weight.dtype)
        self.network.base_model(
            **tokens, position_ids=padded, mm_encoder_outputs=visual, use_cache=False, keep_keys=cache
        )
        return Prefix(
            cache=cache,
            lengths=onward.new_tensor([own.shape[-1] - 1 for own in positions]),
            last_tokens=torch.cat([clip["input_ids"][:, -1] for clip in clips]),
            last_positions=torch.cat([own[..., -1] for own in positions], -1),
        )

    def log_probs(self, prefix: Prefix, completions: Completions) -> Tensor:
        sentences, examples, _ = completions
        rows, times = sentences.mask().nonzero(as_tuple=True)
        clips = examples[rows]
        previous = torch.where(times > 0, sentences.tokens[rows, times - 1], prefix.last_tokens[clips])
        grid, slots = lay_out(clips, len(prefix.lengths))
        is_token = torch.zeros_like(grid, dtype=torch.bool).flatten().index_fill_(0, slots, True).view_as(grid)
        key_times, own_times = prefix.key_times(), prefix.lengths[:, None] + times[grid]
        in_prompt = (key_times < prefix.lengths[:, None])[:, None].expand(-1, grid.shape[1], -1)
        in_sentence = (rows[grid][:, :, None] == rows[grid][:, None]) & is_token[:, None]
        distances = own_times[:, :, None] - torch.cat([key_times, own_times], 1)[:, None]
        visible = torch.cat([in_prompt, in_sentence], 2) & (distances >= 0)
        continuation = Continuation(prefix.cache, key_times.shape[1], grid, slots, visible, distances, in_place=False)
        hidden = self._read(previous, prefix.last_positions[..., clips] + times, continuation)
        picked = token_log_probs(self.network.get_output_embeddings(), hidden, sentences.tokens[rows, times])
        return picked.new_zeros(sentences.tokens.shape).index_put((rows, times), picked)

    def start(self, prefix: Prefix, examples: Tensor) -> State:
        return State(examples)

    def step(self, prefix: Prefix, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        clips, cache, seen, key_times = state.clips, state.cache, state.visible, state.key_times
        if cache is None or seen is None or key_times is None:
            cache, key_times, tokens = prefix.cache, prefix.key_times(), prefix.last_tokens[clips]
            seen = key_times[clips] < prefix.lengths[clips, None]
        (grid, slots), length = lay_out(clips, len(prefix.lengths)), seen.shape[1]
        width, now = grid.shape[1], prefix.lengths[:, None] + state.time
        if length + width > next(iter(cache.values()))[0].shape[2]:
            room = (0, 0, 0, max(length // 2, 16 * width))
            cache = {layer: (F.pad(keys, room), F.pad(values, room)) for layer, (keys, values) in cache.items()}
        seen = torch.cat([seen, F.one_hot(slots % width, width).bool()], 1)
        key_times = torch.cat([key_times, now.expand(-1, width)], 1)
        # An empty slot sees itself, or its softmax would have no key.
        visible = seen[grid] | F.pad(torch.eye(width, dtype=torch.bool, device=seen.device), (length, 0))
        visible.flatten(0, 1)[slots] = seen
        continuation = Continuation(cache, length, grid, slots, visible, (now - key_times)[:, None], in_place=True)
        hidden = self._read(tokens, prefix.last_positions[..., clips] + state.time, continuation)
        return log_softmax(self.network.get_output_embeddings(), hidden), State(
            clips, state.time + 1, cache, seen, key_times
        )

    def reorder(self, state: State, rows: Tensor) -> State:
        return replace(state, clips=state.clips[rows], visible=None if state.visible is None else state.visible[rows])

    def _read(self, tokens: Tensor, positions: Tensor, continuation: Continuation) -> Tensor:
        ready_mask = tokens.new_ones(1, 1, 1, 1, dtype=torch.bool)  # so that transformers makes none
        return self.network.get_decoder()(
            input_ids=tokens[None],
            position_ids=positions[..., None, :],
            attention_mask=ready_mask,
            use_cache=False,
            continuation=continuation,
        ).last_hidden_state[0]
