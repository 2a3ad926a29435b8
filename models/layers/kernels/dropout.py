"""Dropout masks from a hash of each place, many times as fast as PyTorch's generator on a CPU."""

from numpy import float32, ndarray, uint32

from reelcap.models.layers.kernels.arithmetic import ZERO, kernel


@kernel
def fill_mask(mask: ndarray, rate: float, key: int, other_key: int) -> None:
    """The mixing is MurmurHash3's finaliser. The second key keeps one mask from being a rearrangement of another."""
    threshold, kept = uint32(rate * 2**32), float32(1 / (1 - rate))
    for at in range(len(mask)):
        bits = uint32(uint32(at) * uint32(0x9E3779B9) + uint32(key))
        bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B) + uint32(other_key))
        bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
        mask[at] = kept if uint32(bits ^ (bits >> uint32(16))) >= threshold else ZERO
