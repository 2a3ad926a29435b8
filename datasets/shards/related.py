"""Dividing a data set into batches such that the clips of one source are never in two."""

from array import array
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.files import without_extension

BATCH_CLIPS = 4096


def related_batches(clips: Sequence[Clip], copies: Mapping[str, str]) -> Iterator[list[int]]:
    """Yield the places of about BATCH_CLIPS clips at a time, in ascending order. A larger source is one batch.

    Clips are together if they share a file's name without its extension, a source video or a value in `copies`.
    Names are compared by their hashes, as a batch that is larger than it need be does no harm.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not clips:
        return
    hashes, owners = array("q"), array("i")
    for place, clip in enumerate(clips):
        name = canonical_path(clip.media)
        while (bare := without_extension(name)) != name:
            name = bare
        own = [hash(key) for key in (name, clip.source, copies.get(clip.id)) if key is not None]
        hashes.extend(own)
        owners.extend([place] * len(own))
    # Each key links its clip to the first that has it.
    _, firsts, keys = np.unique(hashes, return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(keys), bool), (owners, np.take(owners, firsts[keys]))), (len(clips), len(clips)))
    _, sources = connected_components(links, directed=False)
    sizes = np.bincount(sources)
    batches = ((sizes.cumsum() - sizes) // BATCH_CLIPS)[sources]
    del hashes, owners, firsts, keys, links
    for places in np.split(batches.argsort(kind="stable"), np.bincount(batches).cumsum()):
        if len(places):
            yield places.tolist()
