"""A quick check for the slips that self-critical training makes. It needs no model, and is not a full grammar."""

import re

from reelcap.base.text.tags import primary_language
from reelcap.eval.metrics.fluency import loops, stops_mid_phrase

_PREPOSITION = "(?:in|on|at|of|to|for|from|with|about|into|by)"
_JOINING = rf"(?:{_PREPOSITION}|and|or|as|while|where|when|who|that|which|they|we|you|there|is|are|an?|the)"
_COLLECTIVE = "(?:few|couple|dozen|hundred|thousand|group|team|band|family|crowd|pair|duo|crew|class|audience)"
_SINGULAR_IN_S = "(?:series|species|lens|canvas|christmas|mercedes|rhinoceros|starbucks|mcdonalds|news|crossroads)"
_PLURAL = rf"(?:people|men|women|children|(?!{_SINGULAR_IN_S}\b)[a-z]{{2,}}[^\Wsuia]s)"
_MASS = "(?:food|music|news|makeup|footage|gameplay|information|furniture|equipment|soccer|tennis|wrestling|minecraft)"
_BEFORE_GERUND = (
    "(?:start|begin|keep|stop|continue|finishe|sit|stand|lie|lay|goe|come|walk|run|appear|seem|enjoy|love|like|trie"
    "|practi[cs]e|teache|learn|show|demonstrate|discusse|describe|explain|mime|record|film|watche)"
)
_MODIFIER = rf"(?:(?!(?:{_JOINING}|{_COLLECTIVE}|\w+(?:ing|s))\b)\w+ )"
_AFTER_NOUN = rf"(?:$| (?:{_PREPOSITION}|is|are|and|while)\b)"
_SLIPS = re.compile(
    "|".join(
        [
            rf"^an? {_MODIFIER}{{0,2}}(?!(?:{_JOINING}|{_COLLECTIVE})\b)\w+ are\b",  # a cartoon characters are
            rf"\ban? {_PLURAL}{_AFTER_NOUN}",  # a kids on a stage
            rf"^an? {_MODIFIER}{{1,2}}(?!{_BEFORE_GERUND}s\b){_PLURAL} (?:is|(?:talk|play|danc|sing|fight|walk)ing)\b",
            rf"^(?:(?:two|three|four|several|many|some) {_MODIFIER}?{_PLURAL}|people|men|women|children|kids) is\b",
            r"\b(?:two|three|four|several|many) (?:man|woman|person|girl|boy) (?:is|are)\b",
            rf"\ban? {_MASS}(?! and (?!\w+ing\b|an?\b)){_AFTER_NOUN}",  # cooking a food
            rf"\bplay(?:s|ing)? a (?:basketball|football|baseball|volleyball){_AFTER_NOUN}",
            rf"\b(?:is|are) \w+ing (?:{_PREPOSITION} )?an? {_MODIFIER}{_PLURAL}$",  # is showing a computer parts
            rf"^there is an? (?:\w+ of )?{_MODIFIER}{{1,3}}(?:is|are) \w+ing\b",
            r"\b(?!(?:very|really|so|had|that|her|bye|ha|no)\b)([a-z]+) \1(?![\w'-])",  # a military military man
            r"\ba (?!one|once|eu)[aeio][a-z]{2}",  # a animated
            r"\ban [b-df-gj-np-tv-z][lrh]?[aeiou][a-z]{2}",  # an cartoon
            rf"\b(?:an?|the) (?:an?|the|is|are|and|{_PREPOSITION})(?![\w-])",
            r"\b(?:(?:is|are) (?:is|are)|(?:of|with|at|from|into) (?:is|are|with|of))(?![\w-])",
            r"\b(?:is|are) (?:sing|speak|explain|discuss|describe|sit|perform|talk(?=s))s?\b",
        ]
    )
)
_SOUND_END = re.compile(
    r"\b(?:(?:look\w*|going|is|are|it|them|with (?:\w+ ){1,3}?\w+(?<!ing)) on|\w+(?:s|ing) by|zoom\w* in"
    r"|to (?!an? |the )\w+ (?:from|with|in|on)|(?:it|he|she|they|we|you|there) (?:is|are))$"
)
_LETTER = re.compile(r"(?<=[a-z] )A\b")  # as in "plan A"
_CLAUSE_END = re.compile(r"[.,;:!?\"()\n]")


def is_broken(caption: str, tokenized: str, lang: str) -> bool:
    """Whether a caption is empty or loops or, in English, stops mid-phrase or has a common slip in grammar."""
    words, caption = tokenized.split(), _LETTER.sub("X", caption)
    if loops(words) or (len(words) != 1 and stops_mid_phrase(tokenized, lang) and not _SOUND_END.search(tokenized)):
        return True
    clauses = (" ".join(clause.split()) for clause in _CLAUSE_END.split(caption.lower()))
    return primary_language(lang) == "en" and any(map(_SLIPS.search, clauses))
