"""Additive and X-Linear attention. Each row reads its clip's items in place. `to_x` is the gradient of x."""

import numpy as np
from numpy import float32, ndarray

from reelcap.models.layers.kernels.arithmetic import (
    ONE,
    ZERO,
    Forward,
    Gradients,
    add_scaled,
    dot,
    empty,
    exp,
    kernel,
    norm_gradient,
    softmax,
    softmax_gradient,
    standardise,
    tanh,
    zeros,
)


@kernel
def additive(query: ndarray, keys: ndarray, items: ndarray, prior: ndarray, energy: ndarray, clips: ndarray) -> Forward:
    rows, (_, count, width) = len(query), keys.shape
    joint, weights, context = empty((rows, count, width)), empty((rows, count)), zeros((rows, items.shape[2]))
    for row, clip in enumerate(clips):
        for item in range(count):
            for at in range(width):
                joint[row, item, at] = tanh(keys[clip, item, at] + query[row, at])
            weights[row, item] = dot(joint[row, item], energy[0]) + prior[clip, item]
        softmax(weights[row])
        for item in range(count):
            add_scaled(context[row], weights[row, item], items[clip, item])
    return (context,), (items, energy, clips, joint, weights)


@kernel
def additive_backward(
    items: ndarray, energy: ndarray, clips: ndarray, joint: ndarray, weights: ndarray, to_context: ndarray
) -> Gradients:
    rows, count, width = joint.shape
    to_query, to_keys, to_items = zeros((rows, width)), zeros((len(items), count, width)), zeros(items.shape)
    to_prior, to_energy, to_logits = zeros((len(items), count)), zeros((1, width)), empty((1, count))[0]
    for row, clip in enumerate(clips):
        for item in range(count):
            to_logits[item] = dot(to_context[row], items[clip, item])
            add_scaled(to_items[clip, item], weights[row, item], to_context[row])
        softmax_gradient(to_logits, weights[row])
        for item, outer in enumerate(to_logits):
            to_prior[clip, item] += outer
            add_scaled(to_energy[0], outer, joint[row, item])
            for at in range(width):
                inside = outer * energy[0, at] * (ONE - joint[row, item, at] * joint[row, item, at])
                to_query[row, at] += inside
                to_keys[clip, item, at] += inside
    return to_query, to_keys, to_items, to_prior, to_energy


@kernel
def normed_celu(sums: ndarray, gain: ndarray, shift: ndarray, heads: int, alpha: float) -> Forward:
    rows, width, bend = len(sums), sums.shape[1] // (2 * heads), float32(alpha)
    sums, gain, shift = sums.reshape(rows, 2, heads, width), gain.reshape(2, heads, width), shift.reshape(2, heads, -1)
    standard, scales, maps = empty((2, rows, heads, width)), empty((2, rows, heads)), empty((2, rows, heads, width))
    for half in range(2):
        for row in range(rows):
            for head in range(heads):
                for at in range(width):
                    standard[half, row, head, at] = sums[row, half, head, at]
                scales[half, row, head] = standardise(standard[half, row, head])
                for at in range(width):
                    value = standard[half, row, head, at] * gain[half, head, at] + shift[half, head, at]
                    maps[half, row, head, at] = value if value > ZERO else bend * (exp(value / bend) - ONE)
    return (maps[0], maps[1]), (gain, standard, scales, maps, bend)


@kernel
def normed_celu_backward(
    gain: ndarray, standard: ndarray, scales: ndarray, maps: ndarray, bend: float, to_first: ndarray, to_second: ndarray
) -> Gradients:
    _, rows, heads, width = standard.shape
    to_sums, to_gain, to_shift = empty((rows, 2, heads, width)), zeros(gain.shape), zeros(gain.shape)
    for half, outer in enumerate((to_first, to_second)):
        for row in range(rows):
            for head in range(heads):
                sums, place = to_sums[row, half, head], (half, head)
                for at in range(width):
                    sums[at] = outer[row, head, at] * min(ONE, maps[half, row, head, at] / bend + ONE)
                scale = scales[half, row, head]
                norm_gradient(sums, standard[half, row, head], scale, gain[place], to_gain[place], to_shift[place])
    return to_sums.reshape(rows, -1), to_gain.reshape(-1), to_shift.reshape(-1)


@kernel
def pair(asked: ndarray, keys: ndarray, clips: ndarray) -> Forward:
    (rows, heads, width), count = asked.shape, keys.shape[1]
    products = empty((rows, count, heads, width))
    for row, clip in enumerate(clips):
        for item in range(count):
            for head in range(heads):
                for at in range(width):
                    products[row, item, head, at] = asked[row, head, at] * keys[clip, item, head, at]
    return (products,), (asked, keys, clips)


@kernel
def pair_backward(asked: ndarray, keys: ndarray, clips: ndarray, to_products: ndarray) -> Gradients:
    _, count, heads, width = keys.shape
    to_asked, to_keys = zeros(asked.shape), zeros(keys.shape)
    for row, clip in enumerate(clips):
        for item in range(count):
            for head in range(heads):
                for at in range(width):
                    to_asked[row, head, at] += to_products[row, item, head, at] * keys[clip, item, head, at]
                for at in range(width):
                    to_keys[clip, item, head, at] += to_products[row, item, head, at] * asked[row, head, at]
    return to_asked, to_keys


@kernel
def pool(sums: ndarray, values: ndarray, spatial: ndarray, bias: ndarray, mask: ndarray, clips: ndarray) -> Forward:
    """The bias moves all logits alike, so it changes nothing."""
    rows, count, heads, width = sums.shape
    joint, weights = empty(sums.shape), empty((rows, heads, count))
    seen, mean = zeros((rows, heads, values.shape[3])), zeros((rows, heads, width))
    shares = empty((1, rows))[0]
    flat_joint, flat_sums = joint.reshape(-1), sums.reshape(-1)
    for at in range(len(flat_sums)):
        flat_joint[at] = ZERO if flat_sums[at] < ZERO else flat_sums[at]
    for row, clip in enumerate(clips):
        real = 0
        for item in range(count):
            real += mask[clip, item]
        shares[row] = 1 / real
        for head in range(heads):
            for item in range(count):
                weights[row, head, item] = dot(joint[row, item, head], spatial[0]) if mask[clip, item] else -np.inf
            softmax(weights[row, head])
            for item in range(count):
                if mask[clip, item]:
                    add_scaled(seen[row, head], weights[row, head, item], values[clip, item, head])
                    add_scaled(mean[row, head], shares[row], joint[row, item, head])
    return (seen, mean), (values, spatial, mask, clips, joint, weights, shares)


@kernel
def pool_backward(
    values: ndarray,
    spatial: ndarray,
    mask: ndarray,
    clips: ndarray,
    joint: ndarray,
    weights: ndarray,
    shares: ndarray,
    to_seen: ndarray,
    to_mean: ndarray,
) -> Gradients:
    _, count, heads, width = joint.shape
    to_sums, to_values, to_spatial = empty(joint.shape), zeros(values.shape), zeros(spatial.shape)
    to_logits = empty((1, count))[0]
    for row, clip in enumerate(clips):
        for head in range(heads):
            for item in range(count):
                to_logits[item] = dot(to_seen[row, head], values[clip, item, head])
                add_scaled(to_values[clip, item, head], weights[row, head, item], to_seen[row, head])
            softmax_gradient(to_logits, weights[row, head])
            for item, outer in enumerate(to_logits):
                share = shares[row] if mask[clip, item] else ZERO
                add_scaled(to_spatial[0], outer, joint[row, item, head])
                for at in range(width):
                    inside = outer * spatial[0, at] + share * to_mean[row, head, at]
                    to_sums[row, item, head, at] = inside if joint[row, item, head, at] > ZERO else ZERO
    return to_sums, to_values, to_spatial, zeros((1, 1))[0]
