"""ZeRO stage 3: each worker holds a share of every weight, and a block's weights are gathered while it runs.

DeepSpeed's own stage 3 needs every worker to call the same layers in the same order, which generation does not. It also
holds a weight's whole gradient between its first use and its last, and a shared prefix uses each weight twice.

Here a worker asks for what it needs. Before each transfer all workers exchange their requests, and each takes part in
all that were made. One with nothing left to ask for serves the others, in `wait_for_others`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from reelcap.base.memory import keep_freed_memory, return_freed_memory
from reelcap.models.policy import Policy
from reelcap.models.shares import Share, placeholder, share_of, span
from reelcap.models.tuning import recompute_activations

_SENT_ALONE = 1 << 20  # a weight of this size is not packed with others, which would copy it
_NOTHING, _UNIT, _GRADIENTS, _WEIGHT = range(4)  # what a worker may ask for
# torch 2.11, which borrowed GPUs may have, knows these by their older names.
_all_gather = getattr(distributed, "all_gather_single", distributed.all_gather_into_tensor)
_reduce_scatter = getattr(distributed, "reduce_scatter_single", distributed.reduce_scatter_tensor)
_serving: list["Sharding"] = []


def wait_for_others() -> None:
    """Serve the other workers until all are here. Call it before a collective that follows work of uneven length."""
    for sharding in _serving:
        while sharding.exchange(_NOTHING, 0) is not None:
            pass


class _Unit:
    """Weights that are gathered together, and the places where modules keep them."""

    def __init__(self, slots: Sequence[tuple[nn.Module, str]]) -> None:
        self.slots = [(module, name, getattr(module, name)) for module, name in slots]
        self.weights: list[Tensor] = list({weight: None for *_, weight in self.slots})

    @contextmanager
    def holding(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Put tensors in the weights' places, as torch.func.functional_call does."""
        of_weight = dict(zip(self.weights, tensors, strict=True))
        for module, name, weight in self.slots:
            module._parameters[name] = of_weight[weight]  # type: ignore[assignment]
        try:
            yield
        finally:
            for module, name, weight in self.slots:
                module._parameters[name] = weight


class _Gather(torch.autograd.Function):
    """A unit's weights. Their gradients go to the workers' shares as soon as this use of them is differentiated."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, sharding: "Sharding", unit: int) -> tuple[Tensor, ...]:
        ctx.sharding, ctx.unit, tensors = sharding, unit, sharding.exchange(_UNIT, unit)
        pairs = list(zip(sharding.units[unit].weights, tensors or (), strict=True))
        ctx.mark_non_differentiable(*(tensor for weight, tensor in pairs if not weight.requires_grad))
        ctx.set_materialize_grads(False)
        return tuple(tensor for _, tensor in pairs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, None, None]:
        ctx.sharding.exchange(_GRADIENTS, ctx.unit, gradients)
        return None, None, None


class Sharding:
    def __init__(self, policies: Sequence[Policy], device: torch.device, offload: str) -> None:
        """Divide the weights, reading only this worker's values. `offload` says which shares stay on the CPU."""
        self.device, self.rank, self.world = device, distributed.get_rank(), distributed.get_world_size()
        if device.type == "cpu":
            return_freed_memory()
        self.weights: list[Tensor] = list({weight: None for policy in policies for weight in policy.parameters()})
        for number, weight in enumerate(self.weights):
            is_offloaded = offload == "all" or (offload == "optimizer" and weight.requires_grad)
            self._divide(weight, number, torch.device("cpu") if is_offloaded else device)
        self.units: list[_Unit] = []
        self._outer_units = [self._add_units(policy) for policy in policies]

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Within this, which all workers enter together, each may gather whatever it likes, whatever the others do."""
        _serving.append(self)
        try:
            yield
            wait_for_others()
        finally:
            _serving.remove(self)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The same, and the policies can be run: the weights outside their blocks stay gathered."""
        with self.serving(), ExitStack() as held:
            for unit in self._outer_units:
                held.enter_context(self._gathered(unit))
            yield

    def exchange(self, kind: int, number: int, gradients: Sequence[Tensor | None] = ()) -> list[Tensor] | None:
        """Make a request, and take part in every worker's. Returns the answer, or None if nobody asked for anything."""
        heard = torch.empty(2 * self.world, dtype=torch.long, device=self.device)
        _all_gather(heard, heard.new_tensor([kind, number]))
        requests = sorted({(what, which) for what, which in heard.view(-1, 2).tolist() if what != _NOTHING})
        answer: list[Tensor] = []
        for what, which in requests:
            is_own = (what, which) == (kind, number)
            weights = [self.weights[which]] if what == _WEIGHT else self.units[which].weights
            if what == _GRADIENTS:
                self._reduce(weights, dict(zip(weights, gradients, strict=True)) if is_own else {})
            elif is_own:
                answer = self._gather(weights)
            else:
                self._gather(weights)
        return answer if requests else None

    def close(self) -> None:
        """Free the shares at once. The blocks' wrappers form cycles, which Python collects only much later."""
        for weight in self.weights:
            del weight.share  # type: ignore[attr-defined]
        if self.device.type == "cpu":
            keep_freed_memory()

    def _divide(self, weight: Any, number: int, home: torch.device) -> None:
        own = span(weight.numel(), self.rank, self.world)
        values = weight.new_zeros(span(weight.numel(), 0, self.world).stop, device=home)
        values[: own.stop - own.start] = weight.detach().reshape(-1)[own]
        weight.data = placeholder(weight.shape, weight.dtype, self.device)
        weight.share = Share(nn.Parameter(values, False), own.start, partial(self._gather_one, number))

    def _add_units(self, policy: Policy) -> int:
        """Make a unit of each block, and return the number of one for the rest, which includes what blocks share."""
        blocks = policy.blocks()
        block_of = {module: block for block in blocks for module in block.modules()}
        slots = [
            (module, name)
            for module in policy.modules()
            for name, _ in module.named_parameters(recurse=False, remove_duplicate=False)
        ]
        owners, by_block = defaultdict(set), defaultdict(list)
        for module, name in slots:
            owners[getattr(module, name)].add(block_of.get(module))
        for module, name in slots:
            by_block[block_of.get(module) if len(owners[getattr(module, name)]) == 1 else None].append((module, name))
        for block in blocks:
            block.forward = partial(self._run_block, len(self.units), block.forward)
            self.units.append(_Unit(by_block[block]))
        recompute_activations(blocks)  # or autograd would keep every block's weights for the backward pass
        self.units.append(_Unit(by_block[None]))
        return len(self.units) - 1

    def _run_block(self, unit: int, forward: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
        with self._gathered(unit):
            return forward(*inputs, **options)

    def _gathered(self, unit: int) -> Any:
        anchor = torch.zeros((), device=self.device, requires_grad=True)
        return self.units[unit].holding(_Gather.apply(anchor, self, unit))

    def _gather_one(self, number: int) -> Tensor:
        return (self.exchange(_WEIGHT, number) or [])[0]

    def _gather(self, weights: Sequence[Tensor]) -> list[Tensor]:
        tensors = {}
        for bucket in _buckets(weights):
            shares = [values_of(weight) for weight in bucket]
            own = _joined(shares, 0).to(self.device)
            _all_gather(every := own.new_empty(self.world * len(own)), own)
            for weight, rows in zip(bucket, every.view(self.world, -1).split(list(map(len, shares)), 1), strict=True):
                tensors[weight] = rows.reshape(-1)[: weight.numel()].view(weight.shape).detach()
        return [tensors[weight] for weight in weights]

    def _reduce(self, weights: Sequence[Tensor], gradients: dict[Tensor, Tensor | None]) -> None:
        """Add the sum of the workers' gradients to those of the shares. A worker that has none gives zeros."""
        for bucket in _buckets([weight for weight in weights if weight.requires_grad]):
            rows = _joined([self._by_worker(weight, gradients.get(weight)) for weight in bucket], 1)
            _reduce_scatter(own := rows.new_empty(rows.shape[1]), rows.view(-1))
            shares = [values_of(weight) for weight in bucket]
            for share, gradient in zip(shares, own.to(shares[0].device).split(list(map(len, shares))), strict=True):
                share.grad.add_(gradient)

    def _by_worker(self, weight: Tensor, gradient: Tensor | None) -> Tensor:
        flat = weight.new_zeros(weight.numel()) if gradient is None else gradient.reshape(-1)
        return (F.pad(flat, (0, padding)) if (padding := -len(flat) % self.world) else flat).view(self.world, -1)


def values_of(weight: Tensor) -> Any:
    """The tensor that the optimiser updates: a divided weight's share, or else the weight."""
    return share.values if (share := share_of(weight)) else weight


def _buckets(weights: Sequence[Tensor]) -> list[list[Tensor]]:
    buckets = defaultdict(list)
    for number, weight in enumerate(weights):
        buckets[number if weight.numel() >= _SENT_ALONE else weight.dtype].append(weight)
    return list(buckets.values())


def _joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return torch.cat(list(tensors), axis) if len(tensors) > 1 else tensors[0]
