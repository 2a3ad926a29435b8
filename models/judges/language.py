"""How much a sentence surprises a small language model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from reelcap.base.errors import explained
from reelcap.base.terminal import quiet_transformers
from reelcap.models.precision import best_device
from reelcap.models.pretrained.loading import load_pretrained

_TOKENS_AT_ONCE = 512  # each has a logit for every word of the vocabulary
_IGNORED = -100
_STOPS = ".!?。\uff01\uff1f"


def as_sentence(caption: str) -> str:
    """One spelling for cased and lower-case systems. The full stop is costly after a phrase that is unfinished."""
    return " ".join(caption.split()).rstrip(f" {_STOPS}").capitalize() + "."


class FluencyModel:
    """Raises ReelcapError if `name` is not a hub name or a folder of a left-to-right language model."""

    def __init__(self, name: str, device: torch.device | None = None) -> None:
        import transformers

        remedy = "give the hub name or the folder of a model such as openai-community/gpt2"
        with quiet_transformers(), explained(f"cannot score fluency with {name}", remedy):
            self._model = load_pretrained(transformers.AutoModelForCausalLM, name).to(device or best_device())
            self._tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
            if self._start is None or not getattr(self._model.config, "is_decoder", True):
                raise ValueError("it does not write from left to right")
        self._limit = min(_TOKENS_AT_ONCE, getattr(self._model.config, "max_position_embeddings", _TOKENS_AT_ONCE))

    @torch.inference_mode()
    def losses(self, captions: Sequence[str]) -> np.ndarray:
        """Each caption's mean negative log-likelihood of a token. A very long one is read in windows."""
        with quiet_transformers():
            rows = self._tokenizer(list(map(as_sentence, captions)), add_special_tokens=False).input_ids
        started = [torch.tensor([self._start, *row]) for row in rows]
        owned = [
            (owner, row[at : at + self._limit + 1])
            for owner, row in enumerate(started)
            for at in range(0, len(row) - 1, self._limit)
        ]
        owned.sort(key=lambda item: len(item[1]))
        totals = np.zeros(len(rows))
        while owned:
            size = max(1, _TOKENS_AT_ONCE // len(owned[-1][1]))
            (owners, batch), owned = zip(*owned[-size:], strict=True), owned[:-size]
            tokens = pad_sequence(list(batch), batch_first=True, padding_value=_IGNORED).to(self._model.device)
            logits = self._model(tokens[:, :-1].clamp(min=0), use_cache=False).logits
            each = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
            np.add.at(totals, list(owners), each.view(len(owners), -1).sum(1).cpu().numpy())
        return totals / list(map(len, rows))
