"""DC-RL and XLSNet as research code is written: fp32, padded, step by step, and encoding a clip for each caption.

They are the baseline of the benchmarks, and the reference for the tests of reelcap's own models.
"""

from plain.dcrl import PlainDCRL
from plain.xlsnet import PlainXLSNet


def plain_copy(model):
    """The plain version of a reelcap captioner, with its weights."""
    copy = {"dcrl": PlainDCRL, "xlsnet": PlainXLSNet}[model.config.name](model)
    weights = copy.rearranged(model.state_dict())
    for name, weight in copy.named_parameters():
        if name in weights:
            weight.data.copy_(weights[name])
        else:  # the second bias of PyTorch's LSTMs
            weight.requires_grad_(False).zero_()
    return copy.to(model.words.bias.device)
