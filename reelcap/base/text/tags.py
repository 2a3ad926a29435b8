"""Language tags, by langcodes: one spelling for each language, whatever a user calls it."""

import re
import unicodedata
from collections.abc import Container, Iterable
from functools import cache, lru_cache
from typing import Any

import langcodes
from language_data.names import load_trie, normalize_name
from language_data.util import data_filename

from reelcap.base.errors import ReelcapError

_TAG = re.compile(r"[a-z0-9][a-z0-9_-]{0,34}")
# Data sets use pt for Portugal's Portuguese and ar for Standard Arabic, so pt-BR and ar-EG say something more.
_WITHOUT_USUAL_REGION = ("pt", "ar")
# Countries' codes that people write for their language, and that are no language's own.
_COUNTRY_CODES = {"cn": "zh", "cz": "cs", "dk": "da", "gr": "el", "jp": "ja", "ua": "uk", "vn": "vi"}
_FORMAT_1 = "-x-format1"


def canonical_lang(name: str) -> str:
    """Return the lower-case tag for a language's name or code, without a script or region that it implies.

    `Chinese`, `cn`, `zho` and `zh_CN` give `zh`. An unknown word stays a label of the user's own. Raises if `name`
    is no language and could not be part of a file's name.
    """
    if not _TAG.fullmatch(tag := language_tag(name)):
        raise ReelcapError(f"{name[:60]!r} is not a language tag; use a short one such as en, zh or pt-br")
    return tag


def language_tag(name: str) -> str:
    """As `canonical_lang`, but any other text is only trimmed and put in lower case."""
    name = unicodedata.normalize("NFKC", name).strip().rstrip(".").lower()
    return _shortest_tag(name) or name


def known_language(name: str) -> str | None:
    """The tag if `name` spells a language that has a two-letter code. Most three-letter words are some rare one."""
    tag, found = language_tag(name), _find(name.strip().lower())
    is_rare = found is not None and len(name) == len(found.language or "") == 3  # such as src, a Sardinian dialect
    return tag if _shortest_tag(tag) and len(primary_language(tag)) == 2 and not is_rare else None


@lru_cache(maxsize=1024)
def primary_language(lang: str) -> str:
    """Reduce a tag such as `zh-TW` or `en_GB`, or a name, to its language."""
    return re.split("[-_]", language_tag(lang))[0]


@lru_cache(maxsize=1024)
def script_of(lang: str) -> str | None:
    """The ISO 15924 code of the script that a language is usually written in, or None for an unknown label."""
    tag = language_tag(lang)
    return (
        langcodes.Language.get(tag).maximize().script if _TAG.fullmatch(tag) and langcodes.tag_is_valid(tag) else None
    )


def language_of_script(script: str) -> str:
    return language_tag(str(_filled(None, script=script).language))


def match_language(lang: str, available: Iterable[str]) -> str | None:
    """The member of `available` that `lang` means, as it is spelt there, or None.

    The same spelling comes first, then the same tag, then the only variety that fits: `en` finds `en-gb`, and back.
    """
    held, tag = sorted(available), language_tag(lang)
    if (written := lang.strip().lower()) in held:
        return written
    if same := [name for name in held if language_tag(name) == tag]:
        return same[0]
    varieties = [
        name
        for name in held
        if (primary_language(name), script_of(name)) == (primary_language(tag), script_of(tag))
        and primary_language(tag) in (tag, language_tag(name))
    ]
    return varieties[0] if len(varieties) == 1 else None


def same_language(one: str | None, other: str | None) -> bool:
    return match_language(one, [other]) is not None if one and other else one == other


def as_in_format_1(lang: str) -> str:
    """A private-use tag that asks for the words that format 1 found, which knew four languages by their codes."""
    code = re.split("[-_]", lang)[0]
    return (code if code in ("de", "en", "ja", "zh") else "und") + _FORMAT_1


def is_format_1(lang: str) -> bool:
    return lang.endswith(_FORMAT_1)


@lru_cache(maxsize=1024)
def _shortest_tag(name: str) -> str | None:
    if (found := _find(_COUNTRY_CODES.get(name, name))) is None or found.language is None:
        return None
    found = found.prefer_macrolanguage()
    language, script, region = found.language, found.maximize().script, found.territory
    if region == _filled(language, script=script).territory and language not in _WITHOUT_USUAL_REGION:
        region = None
    if script == _filled(language, territory=region).script:
        script = None
    return found.update_dict({"script": script, "territory": region}).to_tag().lower()


def _filled(language: str | None, **subtags: Any) -> langcodes.Language:
    """With the likeliest script and region."""
    return langcodes.Language.make(language, **subtags).maximize()


def _find(name: str) -> langcodes.Language | None:
    """By its code, or by its name in any language."""
    if _TAG.fullmatch(name) and langcodes.tag_is_valid(name):
        return langcodes.Language.get(name)
    # `find` alone also accepts any text that starts with a name.
    words = normalize_name(name.replace("_", " ")).split()
    for spelling in (" ".join(words), " ".join(reversed(words))):  # "Chinese (Simplified)"
        if spelling.isprintable() and spelling in _names():
            return langcodes.Language.get(langcodes.find(spelling).to_tag())
    return None


@cache
def _names() -> Container[str]:
    return load_trie(data_filename("trie/und/name_to_language.marisa"))
