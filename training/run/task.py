"""Choosing a run's languages from its recipe and its shards."""

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import locate
from reelcap.base.task import Task
from reelcap.base.text.tags import canonical_lang, language_tag, match_language
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import read_card
from reelcap.training.config.recipe import Recipe


def choose_task(recipe: Recipe, shards: ShardFolder) -> Task:
    """Find the recipe's languages in the shards. Raises if they are missing, or if it is unclear which are meant."""
    lang, source_lang, languages = recipe.data.lang, recipe.data.source_lang, list(shards.manifest.tokenizers)
    for name in filter(None, (lang, source_lang)):
        canonical_lang(name)
    if recipe.start_from and not (lang or source_lang):
        before = read_card(locate(recipe.start_from))
        if all(match_language(name, languages) for name in (before.lang, before.source_lang or before.lang)):
            lang, source_lang = before.lang, before.source_lang
    if recipe.translates:
        return _language_pair(shards, lang, source_lang)
    if not languages:
        raise ReelcapError(f"{shards.path} has no training captions")
    lang = lang or (languages[0] if len(languages) == 1 else "en")
    if (held := match_language(lang, languages)) is None:
        raise ReelcapError(
            f"{shards.path} has no training captions in {language_tag(lang)}: set data.lang to {' or '.join(languages)}"
        )
    return Task(held)


def _language_pair(shards: ShardFolder, lang: str | None, source_lang: str | None) -> Task:
    """Of the directions that the pairs allow, the only one that fits, or else the only one from English."""
    held = {tuple(pair) for clip in shards.clips("train") for pair in clip.pairs}
    known = sorted({(source, target) for pair in held for source in pair for target in pair if source != target})
    if not known:
        raise ReelcapError(f"{shards.path} has no training pairs to translate: its annotations give captions alone")
    names = {source for source, _ in known}
    lang, source_lang = (name and (match_language(name, names) or name) for name in (lang, source_lang))
    fitting = [(source, target) for source, target in known if source_lang in (None, source) and lang in (None, target)]
    if len(fitting) > 1:
        english = match_language("en", names)
        fitting = [pair for pair in fitting if pair[0] == english]
    if len(fitting) != 1:
        directions = ", ".join(" to ".join(pair) for pair in known)
        raise ReelcapError(f"set data.source_lang and data.lang to a direction that {shards.path} has: {directions}")
    return Task(lang=fitting[0][1], source_lang=fitting[0][0])


def check_spellings(shards: ShardFolder, task: Task) -> None:
    """Raise if the shards hold one of the languages under two names, as format 1 could: a run would read only one."""
    for tag in map(language_tag, filter(None, (task.lang, task.source_lang))):
        if len(names := [name for name in shards.manifest.tokenizers if language_tag(name) == tag]) > 1:
            raise ReelcapError(
                f"{shards.path} holds {' and '.join(names)} as separate languages: "
                "run `reelcap shards build` again with another --out, which joins them"
            )
