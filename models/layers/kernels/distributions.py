"""Distributions over the vocabulary, a row at a time so that it stays in the cache. Logits are overwritten."""

import numpy as np
from numpy import float32, ndarray

from reelcap.models.layers.kernels.arithmetic import (
    ZERO,
    Forward,
    Gradients,
    dot,
    empty,
    exp,
    kernel,
    largest,
    softmax,
    total,
)


@kernel
def log_softmax(logits: ndarray) -> Forward:
    rows, size = logits.shape
    powers = empty((1, size))[0]
    for row in range(rows):
        peak = largest(logits[row])
        for at in range(size):
            powers[at] = exp(logits[row, at] - peak)
        normaliser = peak + np.log(total(powers))
        for at in range(size):
            logits[row, at] -= normaliser
    return (logits,), ()


@kernel
def softmax_and_pick(logits: ndarray, tokens: ndarray) -> Forward:
    picked = empty((1, len(tokens)))[0]
    for row, token in enumerate(tokens):
        picked[row] = logits[row, token]
        picked[row] -= softmax(logits[row])
    return (logits, picked), (logits, tokens)


@kernel
def softmax_and_pick_backward(probs: ndarray, tokens: ndarray, to_probs: ndarray, to_picked: ndarray) -> Gradients:
    to_logits = empty(probs.shape)
    for row, token in enumerate(tokens):
        mean = dot(probs[row], to_probs[row]) + to_picked[row]
        for at in range(probs.shape[1]):
            to_logits[row, at] = probs[row, at] * (to_probs[row, at] - mean)
        to_logits[row, token] += to_picked[row]
    return (to_logits,)


@kernel
def mix(first: ndarray, second: ndarray, share: float, partners: ndarray | None) -> Forward:
    of_first, of_second = float32(share), float32(1 - share)
    is_done = np.zeros(len(second), np.bool_)
    for row in range(len(first)):
        partner = row if partners is None else partners[row]
        softmax(first[row])
        if not is_done[partner]:
            softmax(second[partner])
            is_done[partner] = True
        for at in range(first.shape[1]):
            first[row, at] = of_first * first[row, at] + of_second * second[partner, at]
    return (first, second), ()


@kernel
def draw(log_probs: ndarray, levels: ndarray) -> Forward:
    """Common words come first, so the walk is short. Mass lost to rounding goes to the last possible token."""
    rows, size = log_probs.shape
    tokens = np.full(rows, size - 1)
    for row in range(rows):
        mass = 0.0
        for token in range(size):
            chance = exp(log_probs[row, token])
            if chance > ZERO:
                tokens[row] = token
                mass += chance
                if mass >= levels[row, 0]:
                    break
    return (tokens,), ()


@kernel
def best_extensions(totals: ndarray, log_probs: ndarray, count: int) -> Forward:
    (clips, beams), size = totals.shape, log_probs.shape[1]
    best, places = np.full((clips, count), -np.inf, float32), np.full((clips, count), 0)
    for clip in range(clips):
        for beam in range(beams):
            row, so_far = log_probs[clip * beams + beam], totals[clip, beam]
            for start in range(0, size, 256):
                if so_far + largest(row[start : start + 256]) <= best[clip, -1]:
                    continue
                for token in range(start, min(size, start + 256)):
                    value, rank = so_far + row[token], count - 1
                    if value > best[clip, rank]:
                        while rank and value > best[clip, rank - 1]:
                            best[clip, rank], places[clip, rank] = best[clip, rank - 1], places[clip, rank - 1]
                            rank -= 1
                        best[clip, rank], places[clip, rank] = value, beam * size + token
    return (best, places), ()
