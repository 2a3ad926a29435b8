"""A task's examples in a shard folder: one for each clip, or for each pair of sentences or prompt."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import NamedTuple, Self, overload

from reelcap.base.storage import Location
from reelcap.base.task import Example, Task
from reelcap.base.text.tags import match_language
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import Shard
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Sample, Streams


class StoredExample(NamedTuple):
    example: Example
    address: tuple[Shard, int]  # of its clip's sample


def examples_of(clip: Clip | Sample, task: Task) -> list[Example]:
    """A clip's only example has the clip's id; several are ID#0, ID#1 and so on."""
    lang, source_lang, by_prompt = task
    answers: list[tuple[str, list[str]]] = []
    if source_lang:
        answers = [(pair[source_lang], [pair[lang]]) for pair in clip.pairs if pair.get(source_lang) and pair.get(lang)]
    elif by_prompt and lang in clip.prompts:
        rows = list(zip(clip.prompts[lang], clip.captions[lang], strict=True))
        answers = [(prompt, [text for own, text in rows if own == prompt]) for prompt in dict(rows)]
    elif clip.captions.get(lang):
        answers = [("", clip.captions[lang])]
    return [
        Example(clip.id if len(answers) == 1 else f"{clip.id}#{number}", *answer)
        for number, answer in enumerate(answers)
    ]


class StoredExamples(Sequence[StoredExample]):
    """A split's examples in stored order, read a shard at a time. The shards may spell the languages in another way."""

    def __init__(self, folder: ShardFolder, shards: Sequence[Shard], task: Task) -> None:
        self._folder, self._shards, self._task = folder, shards, _as_spelt(folder, shards, task)
        self._in_shard = lru_cache(maxsize=2)(self._read)
        self._starts = [0, *accumulate(len(self._in_shard(number)) for number in range(len(shards)))]
        self._places = range(self._starts[-1])

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, at: int) -> StoredExample: ...
    @overload
    def __getitem__(self, at: slice) -> Self: ...
    def __getitem__(self, at: int | slice) -> StoredExample | Self:
        if isinstance(at, slice):
            part = copy(self)
            part._places = self._places[at]
            return part
        number = bisect_right(self._starts, place := self._places[at]) - 1
        return self._in_shard(number)[place - self._starts[number]]

    def references(self) -> Iterator[list[str]]:
        return (stored.example.references for stored in self)

    def _read(self, number: int) -> list[StoredExample]:
        return _examples_in(self._folder, self._shards[number], self._task)


def _examples_in(folder: ShardFolder, shard: Shard, task: Task) -> list[StoredExample]:
    clips = enumerate(folder.clips_in(shard))
    return [StoredExample(example, (shard, at)) for at, clip in clips for example in examples_of(clip, task)]


def _as_spelt(folder: ShardFolder, shards: Sequence[Shard], task: Task) -> Task:
    """Return the task with the shards' names for its languages."""
    held: set[str] = set()
    for clips in map(folder.clips_in, shards):
        held.update(*(text for clip in clips for text in (clip.pairs if task.translates else [clip.captions])))
        if held >= {task.lang, task.source_lang or task.lang}:
            return task
    lang = match_language(task.lang, held) or task.lang
    source_lang = task.source_lang and (match_language(task.source_lang, held - {lang}) or task.source_lang)
    return task._replace(lang=lang, source_lang=source_lang)


def stored_examples(shards: ShardFolder, split: str, task: Task) -> list[StoredExample]:
    """List all of a split's examples, for a caller that holds a result for each anyway."""
    return list(StoredExamples(shards, shards.shards(split), task))


def validation_examples(shards: ShardFolder, task: Task) -> StoredExamples:
    return StoredExamples(shards, shards.manifest.splits.get("val", []), task)


def first_clips(shards: ShardFolder, task: Task, count: int) -> list[StoredExample]:
    """One example of each of the first training clips. Clips were shuffled into shards, so they are a fair sample."""
    by_sample = ({one.address[1]: one for one in _examples_in(shards, shard, task)} for shard in shards.shards("train"))
    return list(islice((one for own in by_sample for one in own.values()), count))


def clips_of(shards: ShardFolder, stored: Sequence[StoredExample], with_media: bool) -> list[Streams]:
    """Read each example's streams, which are empty for a model that reads no pictures."""
    if not with_media:
        return [{} for _ in stored]
    return [sample.streams for sample in shards.read_many([one.address for one in stored])]


class ExampleBatch(NamedTuple):
    start: int  # the place of its first example
    examples: list[Example]
    clips: list[Streams]


@dataclass
class ExampleReader:
    """Reads batches on any node, where it opens the folder once."""

    path: Location
    with_media: bool

    def __call__(self, job: tuple[int, Sequence[StoredExample]]) -> list[ExampleBatch]:
        start, stored = job
        return [ExampleBatch(start, [one.example for one in stored], clips_of(self._shards, stored, self.with_media))]

    @cached_property
    def _shards(self) -> ShardFolder:
        return ShardFolder(self.path)


def annotated_clips(shards: ShardFolder, stored: Sequence[StoredExample]) -> dict[str, Clip]:
    """The clip that each example is of, by the example's id."""
    held = {shard.name: shard for _, (shard, _) in stored}
    clips = {name: shards.clips_in(shard) for name, shard in held.items()}
    return {example.id: clips[shard.name][sample] for example, (shard, sample) in stored}


def references_of(stored: Sequence[StoredExample]) -> dict[str, list[str]]:
    return {example.id: example.references for example, _ in stored}
