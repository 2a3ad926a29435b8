"""What a build tells the user beside its counts."""

from collections.abc import Iterator, Sequence

from reelcap.datasets.annotations import LeftOut
from reelcap.datasets.shards.build import Build
from reelcap.datasets.shards.manifest import Manifest
from reelcap.datasets.shards.splits import place_of

OVERLAPS_SHOWN = 5


def build_warnings(build: Build, manifest: Manifest, left_out: Sequence[LeftOut]) -> Iterator[str]:
    examples: dict[str, LeftOut] = {}
    for row in left_out:
        examples.setdefault(row.reason, row)
    yield from (f"left out: {row}" for row in examples.values())
    clips = build.annotations.clips
    if repeats := len(clips) - len(set(map(place_of, clips))):
        yield f"{repeats} clips repeat another's file under a new id; without ids, a file's captions make one clip"
    if gone := [item.clip for item in build.items if item.is_last_copy]:
        yield f"{len(gone)} clips whose files are gone or damaged are kept from the shards, such as {gone[0].media}"
    if dropped := build.dropped():
        yield f"{len(dropped)} clips are removed from the shards, as no row names them, such as {dropped[0].id}"
    if moved := build.moved():
        yield (
            f"{len(moved)} clips move to the split that the annotations give, such as {moved[0].id} to "
            f"{moved[0].split}: do not score a model of the earlier shards on these"
        )
    if overlaps := manifest.overlaps:
        yield "\n  ".join(
            [
                f"the splits overlap in {len(overlaps)} places, so held-out scores will be too good. Splits that the "
                "annotations or an earlier build gave are kept; `reelcap shards inspect` lists the overlaps",
                *map(str, overlaps[:OVERLAPS_SHOWN]),
            ]
        )
    if "train" in manifest.splits and "val" not in manifest.splits:
        yield (
            "there is no validation split, so training will keep its last model and not its best. Parts and copies of "
            "one video share a split, and built clips keep theirs: add videos, or write `val` on some rows"
        )
