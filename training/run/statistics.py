"""What training needs to know of all its captions. `shards build` stores it, and for other shards a run counts it.

The stored files are a cache. One that is damaged, or was counted from other captions, is ignored.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import ClassVar, Self

from pydantic import BaseModel

from reelcap.base.files import has_sha256, load_if_intact, sha256_of, staged_file, write_file
from reelcap.base.storage import Location
from reelcap.base.task import Example, Task
from reelcap.base.text.normalisation import Style, word_style
from reelcap.base.text.scripts import scored_language
from reelcap.base.text.tags import language_tag
from reelcap.base.text.texts import Texts, TextSummary
from reelcap.datasets.examples import examples_of
from reelcap.datasets.shards.manifest import captions_file
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.frequencies import map_table
from reelcap.eval.rewards.statistics import RewardStatistics, count_statistics
from reelcap.models.processor import Corpus

VERSION = 1  # of the rules that count: raise it when a tokenization or the table changes
_FILE, _TABLE = "statistics.{}.{}", "frequencies.bin"  # the first takes a language, and the kind of file


class ExampleCounts(BaseModel):
    by_references: dict[int, int]  # how many examples have so many references
    are_alike: bool  # all have the same references

    @property
    def examples(self) -> int:
        return sum(self.by_references.values())


class _Stored(BaseModel):
    KIND: ClassVar[str]

    source: str  # a hash of what it was counted from
    task: Task
    has_prompts: bool  # without any, `task.by_prompt` makes no difference
    checksum: str = ""

    @classmethod
    def find(cls, folder: Location, source: str, task: Task) -> Self | None:
        found = load_if_intact(cls, folder / _FILE.format(task.lang, cls.KIND))
        if not found or (found.source, found.checksum) != (source, found._checksum()):
            return None
        return found if found.task == task or (found.task[:2] == task[:2] and not found.has_prompts) else None

    def save(self, folder: Location) -> None:
        self.checksum = self._checksum()
        write_file(folder / _FILE.format(self.task.lang, self.KIND), self.model_dump_json().encode())

    def _checksum(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"checksum"}).encode()).hexdigest()


class _StoredText(_Stored):
    KIND: ClassVar[str] = "text.json"

    counts: ExampleCounts
    targets: TextSummary
    prompts: TextSummary


class _StoredRewards(_Stored):
    KIND: ClassVar[str] = "rewards.json"

    scored_as: str
    dangling_words: list[str]
    table_sha256: str


class TrainingText:
    """A task's examples in the training split, which are read a shard at a time, and their statistics."""

    def __init__(self, shards: ShardFolder, task: Task) -> None:
        self.shards, self.task, self._folder = shards, task, _shard_statistics(shards)
        hashes = [shard.captions_sha256 for shard in shards.shards("train")]
        self._source = hashlib.sha256(json.dumps([VERSION, *hashes]).encode()).hexdigest()

    def examples(self) -> Iterator[Example]:
        return (example for clip in self.shards.clips("train") for example in examples_of(clip, self.task))

    def references(self) -> Iterator[list[str]]:
        return (example.references for example in self.examples())

    @cached_property
    def corpus(self) -> Corpus:
        stored = self._stored_text
        targets, prompts = (stored.targets, stored.prompts) if stored else (None, None)
        return Corpus(
            targets=Texts(lambda: (text for own in self.references() for text in own), targets),
            prompts=Texts(lambda: (example.prompt for example in self.examples() if example.prompt), prompts),
            shard_tokenizer=lambda: self.shards.tokenizer(self.task.lang),
        )

    @cached_property
    def counts(self) -> ExampleCounts:
        if self._stored_text:
            return self._stored_text.counts
        sizes, first, are_alike = Counter[int](), None, True
        for references in self.references():
            first = first or references
            sizes[len(references)] += 1
            are_alike &= references == first
        return ExampleCounts(by_references=sizes, are_alike=are_alike)

    def reward_statistics(self, scored_as: str, own_folder: Location) -> RewardStatistics:
        """Find the statistics in `own_folder`, or else in the shards. If neither has them, count them in memory."""
        for folder in (own_folder, self._folder):
            if stored := self._stored_rewards(folder, scored_as):
                load = partial(map_table, self._table(folder).absolute(), stored.table_sha256)
                return RewardStatistics(scored_as, frozenset(stored.dangling_words), load)
        return RewardStatistics.in_memory(self.references(), scored_as)

    def ensure_reward_statistics(self, scored_as: str, own_folder: Location) -> None:
        """Count into `own_folder`, unless `reward_statistics` would find whole ones."""
        for folder in dict.fromkeys((own_folder, self._folder)):
            if stored := self._stored_rewards(folder, scored_as):
                if has_sha256(self._table(folder), stored.table_sha256):
                    return
                break
        own_folder.mkdir(parents=True, exist_ok=True)
        with staged_file(self._table(own_folder)) as scratch:
            with scratch.open("w+b") as table:
                dangling = count_statistics(self.references(), scored_as, table)
            digest = sha256_of(scratch)
        _StoredRewards(
            source=self._source,
            task=self.task,
            has_prompts=self._has_prompts,
            scored_as=scored_as,
            dangling_words=sorted(dangling),
            table_sha256=digest,
        ).save(own_folder)

    def store(self) -> None:
        """Write into the shard folder whatever it lacks of the statistics that the usual recipes ask for."""
        targets = self.corpus.targets
        scored_as = scored_language(language_tag(self.task.lang), targets.summary.spread)
        if not self._stored_text:
            styles: list[Style] = ["lower", "verbatim", word_style(scored_as)]
            targets.summary.by_style = {style: targets.word_counts(style) for style in styles}
            _StoredText(
                source=self._source,
                task=self.task,
                has_prompts=self._has_prompts,
                counts=self.counts,
                targets=targets.summary,
                prompts=self.corpus.prompts.summary,
            ).save(self._folder)
        self.ensure_reward_statistics(scored_as, self._folder)

    @cached_property
    def _stored_text(self) -> _StoredText | None:
        return _StoredText.find(self._folder, self._source, self.task)

    @cached_property
    def _has_prompts(self) -> bool:
        return any(self.task.lang in clip.prompts for clip in self.shards.clips("train"))

    def _stored_rewards(self, folder: Location, scored_as: str) -> _StoredRewards | None:
        stored = _StoredRewards.find(folder, self._source, self.task)
        return stored if stored and stored.scored_as == scored_as else None

    def _table(self, folder: Location) -> Location:
        return folder / _FILE.format(self.task.lang, _TABLE)


def store_statistics(shards: ShardFolder) -> None:
    """Bring a shard folder's statistics up to date, for captioning in each language. The caller holds the lock."""
    languages, kinds = shards.manifest.tokenizers, (_StoredText.KIND, _StoredRewards.KIND, _TABLE)
    for lang in languages:
        # Shards that were built for a hub model are trained on by one, and it reads prompts.
        TrainingText(shards, Task(lang, by_prompt=bool(shards.manifest.visual.encoder.revision))).store()
    for kind in kinds:
        files: Iterable[Location] = _shard_statistics(shards).glob(_FILE.format("*", kind))
        for file in list(files):
            if file.name not in {_FILE.format(lang, kind) for lang in languages}:
                file.unlink()


def _shard_statistics(shards: ShardFolder) -> Location:
    """They lie beside the captions that they were counted from."""
    return (shards.path / captions_file("SHARD")).parent
