"""Translating the captions of a shard folder on Ray actors."""

from typing import Any

from reelcap.base.errors import check_range
from reelcap.base.storage import Address, locate
from reelcap.datasets.shards.pipeline import ShardSummary, summarise
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.pivot.shards import plan_translation, translate_folder


def translate_shards(
    shards: Address,
    *,
    translator: Address,
    lang: str | None,
    out: Address,
    source_lang: str = "en",
    workers: int | None = None,
    quiet: bool = False,
) -> ShardSummary:
    """Copy shards to `out`, giving the train and val clips translated captions in `lang`. Calling it again resumes.

    Captions that those clips had in `lang` are replaced in the copy. Test clips are copied as they are. `lang` may be
    None for a reelcap model, which knows its language.
    """
    check_range("--workers", workers, 1)

    def on_actors(load: Any, chunks: Any, finished: Any) -> None:
        from reelcap.cluster.fanout import fan_out  # Ray is slow to import, and is not always needed

        fan_out(load, chunks, workers, finished)

    source, out = ShardFolder(locate(shards)), locate(out)
    plan = plan_translation(source, out, translator, source_lang, lang)
    return summarise(translate_folder(source, out, plan, on_actors, quiet=quiet))
