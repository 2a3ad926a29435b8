"""CLIPScore (Hessel et al. 2021), a form of it with references, and self-retrieval, all from unit vectors."""

import numpy as np

WEIGHT = 2.5
_ROWS_AT_ONCE = 256
_TINY = float(np.finfo(np.float32).tiny)
_TIE = 1e-6  # the same picture under two ids


def clip_score(captions: np.ndarray, pictures: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """Each row's score, about 0 to 1. `shift` moves a model's cosines to CLIP's range. A zero caption scores 0."""
    return WEIGHT * ((captions * pictures).sum(1) + shift).clip(min=0) * captions.any(1)


def ref_clip_score(scores: np.ndarray, captions: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The harmonic mean of each CLIPScore and the caption's cosine with the `mean_direction` of its references."""
    cosines = (captions * references).sum(1).clip(min=0)
    return 2 * scores * cosines / (scores + cosines).clip(min=_TINY)


def mean_direction(vectors: np.ndarray) -> np.ndarray:
    """A unit vector, or zeros if the rows sum to that."""
    summed = vectors.sum(0)
    return summed / np.linalg.norm(summed).clip(min=_TINY)


def self_retrieval(captions: np.ndarray, pictures: np.ndarray, rivals: np.ndarray | None = None) -> np.ndarray:
    """For each caption, whether none of `rivals`, by default the other pictures, is nearer than its own."""
    return (nearer_rivals(captions, pictures, pictures if rivals is None else rivals) == 0) & captions.any(1)


def nearer_rivals(captions: np.ndarray, pictures: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """For each caption, how many of `rivals` are nearer than its own picture."""
    own = (captions * pictures).sum(1, keepdims=True) + _TIE
    blocks = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(captions), _ROWS_AT_ONCE))
    return np.concatenate([(captions[block] @ rivals.T > own[block]).sum(1) for block in blocks])
