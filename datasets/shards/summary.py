"""What a build tells the user: its counts and its warnings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reelcap.datasets.annotations import LeftOut
from reelcap.datasets.shards.build import Build
from reelcap.datasets.shards.manifest import Manifest, Overlap, RowCounts
from reelcap.datasets.shards.splits import clip_key

OVERLAPS_SHOWN = 5


@dataclass(frozen=True)
class ShardSummary:
    clips: dict[str, int]  # by split
    skipped: dict[str, str]  # the reason for each clip id that was left out
    languages: list[str]  # those with training captions
    fingerprint: str
    rows: RowCounts | None  # None for translated shards, and those of format version 1
    overlaps: list[Overlap]  # sources in two splits


def summarise(manifest: Manifest) -> ShardSummary:
    skipped = {clip.id: clip.reason for clip in manifest.skipped}
    languages, overlaps = list(manifest.tokenizers), manifest.overlaps or []
    return ShardSummary(manifest.counts(), skipped, languages, manifest.fingerprint(), manifest.rows, overlaps)


def build_warnings(build: Build, manifest: Manifest, left_out: Sequence[LeftOut]) -> Iterator[str]:
    examples: dict[str, LeftOut] = {}
    for row in left_out:
        examples.setdefault(row.reason, row)
    yield from (f"left out: {row}" for row in examples.values())
    clips = build.annotations.clips
    if repeats := len(clips) - len(set(map(clip_key, clips))):
        yield f"{repeats} clips repeat another's file under a new id; without ids, a file's captions make one clip"
    if gone := [item.clip for item in build.planned if item.is_last_copy]:
        yield f"{len(gone)} clips whose files are gone or damaged are kept from the shards, such as {gone[0].media}"
    if dropped := build.existing.dropped(build.planned):
        yield f"{len(dropped)} clips are removed from the shards, as no row names them, such as {dropped[0].id}"
    if moved := build.existing.moved(build.planned):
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
