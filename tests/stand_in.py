"""A stand-in for a GPU: tensors that claim to be on `cuda:0`, and compute on the CPU.

So the code takes its GPU branches, under CUDA's own autocast rules. The stand-in raises where a GPU would, on mixed
devices, and on attention that has no fast kernel there. It counts the times that the host would wait for the device.
It says nothing of the real kernels, their speed or their memory.

`install` changes torch for good, so it needs a process of its own.
"""

import os
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from reelcap.base.garbage import postpone_full_collections

aten = torch.ops.aten
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
META = torch.device("meta")  # what gradients claim inside autograd, which would ask the driver for their streams
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs these results, or their sizes.
READS = {aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select, aten.bincount}
READS |= {aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.repeat_interleave.Tensor}
TORCH = str(Path(torch.__file__).parent)


class _Local(threading.local):
    def __init__(self):
        self.in_backward, self.waits = False, Counter()


_local = _Local()


class StandIn(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device=GPU):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = Tensor._make_wrapper_subclass(cls, values.shape, **layout, device=device)
        tensor.on_host = values
        return tensor

    def __repr__(self):
        return f"StandIn({self.on_host})"

    @property
    def grad(self):
        return None if (gradient := super().grad) is None else StandIn(gradient.on_host)

    @grad.setter
    def grad(self, gradient):
        Tensor.grad.__set__(self, gradient)

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype, device=GPU)

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.on_host.data_ptr()

    def __deepcopy__(self, memo):
        return self.detach().clone()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


class _Mode(TorchDispatchMode):
    """Sees the operations that have no stand-in among their arguments, such as `torch.zeros(device=...)`."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


def _dispatch(function, args, kwargs):
    on_device, on_host = {}, []

    def unwrap(value):
        if isinstance(value, list | tuple):
            return list(map(unwrap, value))
        if isinstance(value, StandIn):
            on_device[id(value.on_host)] = value
            return value.on_host
        if isinstance(value, Tensor):
            on_host.append(value)
        return CPU if isinstance(value, torch.device) else value

    def wrap(value):
        if isinstance(value, list | tuple):
            return type(value)(map(wrap, value))
        if not isinstance(value, Tensor):
            return value
        if (function._schema.is_mutable or function.namespace == "c10d") and id(value) in on_device:
            return on_device[id(value)]
        return StandIn(value, META if _local.in_backward else GPU)

    plain, options = unwrap(args), {name: unwrap(value) for name, value in kwargs.items() if name != "pin_memory"}
    kind, target = function.overloadpacket, kwargs.get("device")
    is_on_device = target.type == "cuda" or (_local.in_backward and target == META) if target else bool(on_device)
    if function.namespace == "c10d" and on_host and kind is not torch.ops.c10d.barrier and not _sends_objects():
        raise RuntimeError(f"{function} was given a tensor on the CPU, which NCCL refuses")
    if not on_device and not is_on_device:
        return function(*args, **kwargs | ({"pin_memory": False} if kwargs.get("pin_memory") else {}))
    if kind is aten._to_copy:
        if is_on_device != bool(on_device) and not kwargs.get("non_blocking"):
            _wait()
    elif kind is aten.copy_:
        is_on_device = isinstance(args[0], StandIn)
        if on_host and on_host[0].ndim + (not is_on_device) and not any(args[2:]):
            _wait()
    elif kind in INDEXING and isinstance(args[0], StandIn):
        _check_devices(function, [value for value in args[2:3] if not isinstance(value, StandIn)])
        is_fill = kind is not aten.index and len(args[1]) == 1 and not isinstance(args[2], StandIn)
        for index in args[1]:
            if index is not None and (not isinstance(index, StandIn) or (index.dtype is torch.bool and not is_fill)):
                _wait()
    elif on_device:
        _check_devices(function, on_host, written=args[0] if function._schema.is_mutable else None)
    if kind in READS or function in READS:
        _wait()
    if kind in (aten._softmax, aten._log_softmax) and plain[2]:  # only a GPU reads 16 bits and writes 32
        plain = plain[0].float(), plain[1], False
    if kind in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return wrap(function(*plain[:3], plain[1].dtype).to(plain[3]))
    result = function(*plain, **options)
    if torch.Tag.inplace_view in function.tags:
        return return_and_correct_aliasing(function, args, kwargs, StandIn(result))
    return wrap(result) if is_on_device else result


def _check_devices(function, on_host, written=None):
    """A GPU takes a single number from the host, but does not write to it."""
    if any(tensor.ndim or tensor is written for tensor in on_host):
        raise RuntimeError(f"{function} was given tensors on both {GPU} and the CPU")


def _sends_objects():
    """torch chooses the device for pickled objects, by the backend."""
    return any(frame.f_code.co_name.endswith(("_object", "_object_list")) for frame, _ in traceback.walk_stack(None))


def _wait():
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith((TORCH, __file__)):
        frame = frame.f_back
    _local.waits[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += 1


@contextmanager
def counting_waits():
    """Yield how often each line makes this thread wait: by reading a result, or by a copy that blocks."""
    _local.waits = Counter()
    yield _local.waits
    _local.waits = Counter()


def _attention(query, key, value, attn_mask=None, *arguments, usual=F.scaled_dot_product_attention, **options):
    if not isinstance(query, StandIn):
        return usual(query, key, value, attn_mask, *arguments, **options)
    if torch.backends.cuda.cudnn_sdp_enabled():
        raise RuntimeError("cuDNN's attention is on, and would build a plan for each new shape")
    if attn_mask is not None and query.shape[1] != key.shape[1]:
        raise RuntimeError("attention with both a mask and grouped queries may get no fused kernel")
    with sdpa_kernel(SDPBackend.MATH):
        return usual(query, key, value, attn_mask, *arguments, **options)


def _tensor(data, *arguments, usual=torch.tensor, **options):
    """torch reads tensors in a list without asking their class."""
    if isinstance(data, list):
        data = [entry.item() if isinstance(entry, StandIn) else entry for entry in data]
    return usual(data, *arguments, **options)


def _set_data(weight, values, usual=Tensor.data):
    """A weight that is moved stays the same object, as on a GPU, though its class changes."""
    if not isinstance(values, StandIn):
        return usual.__set__(weight, values)
    moved = StandIn(values.on_host).requires_grad_(weight.requires_grad)
    weight._is_param, weight.on_host = isinstance(weight, torch.nn.Parameter), values.on_host
    weight.__class__ = StandIn
    torch._C._swap_tensor_impl(weight, moved)


@contextmanager
def _in_backward(answer):
    before, _local.in_backward = _local.in_backward, answer
    try:
        yield
    finally:
        _local.in_backward = before


@contextmanager
def _recomputing(*arguments, usual=checkpoint._recomputation_hook):
    with _in_backward(False), usual(*arguments):
        yield


def _enter_no_grad(context):
    """In inference mode, an operation would not be broken into those that it is made of."""
    context.prev = torch.is_grad_enabled()
    torch.set_grad_enabled(False)


class _Event:
    def __init__(self, enable_timing=False):
        self.moment = time.perf_counter()

    def synchronize(self):
        _wait()

    def elapsed_time(self, end):
        return 1000 * (end.moment - self.moment)


class _Stream:
    def record_event(self, event):
        return event


def install():
    postpone_full_collections()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # With another accelerator registered, autograd asks CUDA's driver for no streams.
    _setup_privateuseone_for_python_backend("unused")
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(device=...) makes it on the host, and copies
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.inference_mode.__enter__, torch.inference_mode.__exit__ = _enter_no_grad, torch.no_grad.__exit__
    _device_constructors()  # `with torch.device(...)` must remember the real torch.tensor
    F.scaled_dot_product_attention, torch.tensor = _attention, _tensor
    Tensor.backward, checkpoint._recomputation_hook = _in_backward(True)(Tensor.backward), _recomputing
    Tensor.data, Tensor.pin_memory = property(Tensor.data.__get__, _set_data), Tensor.clone
    answers = {"_lazy_init": None, "is_available": True, "is_bf16_supported": True, "current_device": 0}
    answers |= {"is_current_stream_capturing": False, "current_stream": _Stream(), "device": nullcontext()}
    answers |= {"get_device_capability": (9, 0), "get_arch_list": ["sm_90"]}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Event, torch.cuda.synchronize = _Event, lambda *_: _wait()
    run = threading.Thread.run

    def run_with_mode(thread):
        torch._C._set_only_lift_cpu_tensors(True)
        with _Mode():
            run(thread)

    threading.Thread.run = run_with_mode
    _Mode().__enter__()
