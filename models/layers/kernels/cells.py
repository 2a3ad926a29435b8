"""The gates of the LSTM and of SEGRU. `to_x` is the gradient with respect to x."""

from numpy import ndarray

from reelcap.models.layers.kernels.arithmetic import (
    ONE,
    Forward,
    Gradients,
    empty,
    kernel,
    norm_gradient,
    sigmoid,
    standardise,
    tanh,
    zeros,
)


@kernel
def lstm(sums: ndarray, before: ndarray) -> Forward:
    rows, width = before.shape
    sums = sums.reshape(rows, 4, width)
    gates, squashed = empty((rows, 4, width)), empty((rows, width))
    hidden, content = empty((rows, width)), empty((rows, width))
    for row in range(rows):
        for gate in (0, 1, 3):
            for at in range(width):
                gates[row, gate, at] = sigmoid(sums[row, gate, at])
        for at in range(width):
            gates[row, 2, at] = tanh(sums[row, 2, at])
        for at in range(width):
            content[row, at] = gates[row, 1, at] * before[row, at] + gates[row, 0, at] * gates[row, 2, at]
        for at in range(width):
            squashed[row, at] = value = tanh(content[row, at])
            hidden[row, at] = gates[row, 3, at] * value
    return (hidden, content), (gates, before, squashed)


@kernel
def lstm_backward(
    gates: ndarray, before: ndarray, squashed: ndarray, to_hidden: ndarray, to_content: ndarray
) -> Gradients:
    rows, width = before.shape
    to_sums, to_before = empty((rows, 4, width)), empty((rows, width))
    for row in range(rows):
        for at in range(width):
            show, value, outer = gates[row, 3, at], squashed[row, at], to_hidden[row, at]
            to_sums[row, 3, at] = outer * value * show * (ONE - show)
            to_before[row, at] = to_content[row, at] + outer * show * (ONE - value * value)
        for at in range(width):
            write, candidate, inside = gates[row, 0, at], gates[row, 2, at], to_before[row, at]
            to_sums[row, 0, at] = inside * candidate * write * (ONE - write)
            to_sums[row, 2, at] = inside * write * (ONE - candidate * candidate)
        for at in range(width):
            forget, inside = gates[row, 1, at], to_before[row, at]
            to_sums[row, 1, at] = inside * before[row, at] * forget * (ONE - forget)
            to_before[row, at] = inside * forget
    return to_sums.reshape(rows, 4 * width), to_before


@kernel
def segru(outside: ndarray, own: ndarray, video: ndarray, before: ndarray, gain: ndarray, shift: ndarray) -> Forward:
    rows, width = before.shape
    gain, shift = gain.reshape(3, width), shift.reshape(3, width)
    standard, gates = empty((rows, 3, width)), empty((rows, 3, width))
    scales, hidden = empty((rows, 3)), empty((rows, width))
    for row in range(rows):
        for gate in range(2):
            for at in range(width):
                standard[row, gate, at] = outside[gate, row, at] + video[row, gate, at] + own[gate, row, at]
            scales[row, gate] = standardise(standard[row, gate])
            for at in range(width):
                gates[row, gate, at] = sigmoid(standard[row, gate, at] * gain[gate, at] + shift[gate, at])
        for at in range(width):
            standard[row, 2, at] = outside[2, row, at] + video[row, 2, at] + gates[row, 1, at] * own[2, row, at]
        scales[row, 2] = standardise(standard[row, 2])
        for at in range(width):
            gates[row, 2, at] = tanh(standard[row, 2, at] * gain[2, at] + shift[2, at])
        for at in range(width):
            hidden[row, at] = before[row, at] + gates[row, 0, at] * (gates[row, 2, at] - before[row, at])
    return (hidden,), (own, before, gain, standard, scales, gates)


@kernel
def segru_backward(
    own: ndarray, before: ndarray, gain: ndarray, standard: ndarray, scales: ndarray, gates: ndarray, to_hidden: ndarray
) -> Gradients:
    rows, width = before.shape
    to_outside, to_own, to_sums = empty((3, rows, width)), empty((3, rows, width)), empty((rows, 3, width))
    to_before, to_gain, to_shift = empty((rows, width)), zeros((3, width)), zeros((3, width))
    for row in range(rows):
        for at in range(width):
            update, candidate, outer = gates[row, 0, at], gates[row, 2, at], to_hidden[row, at]
            to_sums[row, 0, at] = outer * (candidate - before[row, at]) * update * (ONE - update)
            to_sums[row, 2, at] = outer * update * (ONE - candidate * candidate)
            to_before[row, at] = outer * (ONE - update)
        for gate in (2, 1, 0):
            if gate == 1:
                for at in range(width):
                    reset = gates[row, 1, at]
                    to_sums[row, 1, at] = to_sums[row, 2, at] * own[2, row, at] * reset * (ONE - reset)
            sums = to_sums[row, gate]
            norm_gradient(sums, standard[row, gate], scales[row, gate], gain[gate], to_gain[gate], to_shift[gate])
            for at in range(width):
                to_outside[gate, row, at] = to_own[gate, row, at] = sums[at]
        for at in range(width):
            to_own[2, row, at] *= gates[row, 1, at]
    return to_outside, to_own, to_sums, to_before, to_gain.reshape(3 * width), to_shift.reshape(3 * width)
