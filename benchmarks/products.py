"""How much arithmetic some work has in its matrix products, and how fast a device can do it."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from timing import in_turns

# Fused attention is left out: some versions of torch cannot count it with grouped queries.
COUNTED = ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")


def peak_rate(kind, device):
    """Operations a second in the best of several large square products."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, dtype=kind, device=device)
    return 2 * size**3 / min(in_turns({"": lambda: (matrix @ matrix)[0, 0].item()}, 20)[""])


class ProductCounter(TorchDispatchMode):
    """PyTorch's FlopCounterMode fails on views that are made without gradients, as in sampling."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.overloadpacket.__name__ in COUNTED:
            self.operations += flop_registry[function.overloadpacket](*args, **kwargs or {}, out_val=result)
        return result


def operations(work):
    with ProductCounter() as counter:
        work()
    return counter.operations
