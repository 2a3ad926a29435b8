"""The serial route: caption in the model's language, then translate the caption."""

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Address
from reelcap.base.text import canonical_lang, same_language
from reelcap.inference.pivot.translators import Translator, open_translator


def open_serial_translator(name: Address | None, model_lang: str, lang: str | None) -> Translator | None:
    """Load the translator of a model's captions, if one is named. Raises if `lang` needs one and none is."""
    if name is not None:
        return open_translator(name, model_lang, lang)
    if lang is not None and not same_language(canonical_lang(lang), model_lang):
        raise ReelcapError(f"the model writes {model_lang}: --lang {lang} needs a --translator")
    return None
