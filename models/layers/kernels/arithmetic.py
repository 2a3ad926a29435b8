"""fp32 arithmetic in forms that the compiler turns into vector instructions.

Only the loops that store nothing may reorder their sums. So no result depends on where its arrays lie in memory.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32, ndarray

# What a forward kernel returns: its outputs, and what its backward kernel needs.
Forward = tuple[tuple[ndarray, ...], tuple[Any, ...]]
Gradients = tuple[ndarray, ...]

ZERO, ONE, TWO = float32(0), float32(1), float32(2)
_LN2, _LOG2E = float32(np.log(2)), float32(1 / np.log(2))
_LOWEST, _HIGHEST = float32(-80), float32(80)  # past these lie subnormal numbers, which processors are slow on
_TAYLOR = tuple(float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
_NORM_EPSILON = float32(1e-5)

kernel: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_INNER: Any = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner: Any = numba.njit(fastmath={"contract"}, **_INNER)
_reduction: Any = numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_INNER)


@inner
def empty(shape: tuple[int, ...]) -> ndarray:
    """Aligned as PyTorch aligns, because MKL's rounding may depend on that."""
    size = 1
    for length in shape:
        size *= length
    room = np.empty(size + 16, float32)
    start = (-np.int64(room.ctypes.data) & 63) >> 2
    return room[start : start + size].reshape(shape)


@inner
def zeros(shape: tuple[int, ...]) -> ndarray:
    values = empty(shape)
    flat = values.reshape(values.size)
    for at in range(len(flat)):
        flat[at] = ZERO
    return values


@inner
def exp(value: Any) -> Any:
    """Within 5e-7 of its size. It is 0 below e⁻⁸⁰, stops growing at e⁸⁰, and keeps a NaN."""
    bounded = _HIGHEST if value > _HIGHEST else value
    twos = np.rint(bounded * _LOG2E)
    rest, series = bounded - twos * _LN2, ZERO
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    exponent = np.int32(twos if twos > float32(-126) else float32(-126))
    return ZERO if value < _LOWEST else series * np.int32((exponent + 127) << 23).view(float32)


@inner
def sigmoid(value: Any) -> Any:
    return ONE / (ONE + exp(-value))


@inner
def tanh(value: Any) -> Any:
    return TWO * sigmoid(TWO * value) - ONE


@_reduction
def total(values: ndarray) -> Any:
    result = ZERO
    for at in range(len(values)):
        result += values[at]
    return result


@_reduction
def dot(first: ndarray, second: ndarray) -> Any:
    result = ZERO
    for at in range(len(first)):
        result += first[at] * second[at]
    return result


@inner
def largest(values: ndarray) -> Any:
    """Through integers in the same order as the floats, whose own maximum the compiler leaves scalar."""
    best = np.int32(-(2**31))
    for at in range(len(values)):
        best = max(best, _flip_negative(float32(values[at]).view(np.int32)))
    return np.int32(_flip_negative(best)).view(float32)


@inner
def _flip_negative(bits: Any) -> Any:
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inner
def add_scaled(target: ndarray, factor: Any, values: ndarray) -> None:
    for at in range(len(target)):
        target[at] += factor * values[at]


@inner
def softmax(values: ndarray) -> Any:
    """In place. Returns the log of the sum of the exponentials."""
    peak = largest(values)
    for at in range(len(values)):
        values[at] = exp(values[at] - peak)
    mass = total(values)
    scale = ONE / mass
    for at in range(len(values)):
        values[at] *= scale
    return peak + np.log(mass)


@inner
def softmax_gradient(gradient: ndarray, weights: ndarray) -> None:
    """In place, from the gradient of the weights to that of their logits."""
    mean = dot(gradient, weights)
    for at in range(len(gradient)):
        gradient[at] = weights[at] * (gradient[at] - mean)


@inner
def standardise(values: ndarray) -> Any:
    """Layer norm in place. Returns what it scaled by."""
    count = float32(len(values))
    mean = total(values) / count
    for at in range(len(values)):
        values[at] -= mean
    scale = ONE / np.sqrt(dot(values, values) / count + _NORM_EPSILON)
    for at in range(len(values)):
        values[at] *= scale
    return scale


@inner
def norm_gradient(
    gradient: ndarray, standard: ndarray, scale: Any, gain: ndarray, to_gain: ndarray, to_shift: ndarray
) -> None:
    """In place, back through `standard * gain + shift` and `standardise`. It adds to `to_gain` and `to_shift`."""
    for at in range(len(gradient)):
        to_gain[at] += gradient[at] * standard[at]
        to_shift[at] += gradient[at]
        gradient[at] *= gain[at]
    count = float32(len(gradient))
    mean, along = total(gradient) / count, dot(gradient, standard) / count
    for at in range(len(gradient)):
        gradient[at] = scale * (gradient[at] - mean - standard[at] * along)
