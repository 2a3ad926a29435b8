"""Penn Treebank tokens as pycocoevalcap gets them from Stanford CoreNLP 3.4.1, without Java.

The rules follow that tokenizer's observed output, oddities included, because published scores depend on them.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from string import ascii_lowercase

# pycocoevalcap also lists four bracket names, but in upper case, so they never match and brackets survive.
_PUNCTUATION = frozenset({"", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"})

# Each splits after its third letter.
_FUSED_WORDS = frozenset({"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"})
_FUSED_WORD = re.compile(rf"(?:{'|'.join(sorted(_FUSED_WORDS))})\b")
_PLAIN = f"{ascii_lowercase} ".encode()

# Abbreviations keep their full stop. The first kind keeps it even before a stray letter, as in "etc.a".
_CLOSING_ABBREVIATIONS = (
    "al|ala|apr|ariz|assn|aug|bancorp|bhd|bldg|blvd|bros|calif|co|colo|conn|corp|cos|ct|dak|dec|esq|est|etc|ext|feb|"
    "fla|fri|ga|inc|ind|intl|jan|jr|jul|jun|kan|kans|ky|ltd|mar|md|mich|minn|mo|mon|mont|neb|nev|nov|oct|okla|penn|"
    "plc|ppte|ppty|pte|ptes|pty|ptys|rd|rt|sep|sept|seq|sq|sr|sys|tel|tenn|thu|thurs|tue|tues|univ|va|vt|wed|wis|"
    "wisc|wyo"
)
_CAPITALISED_ABBREVIATIONS = "Ark|Az|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash"
_OPENING_ABBREVIATIONS = (
    "adj|adm|adv|alex|assoc|asst|atty|attys|ave|brig|capt|cf|cie|cmdr|col|comdr|cpl|dept|det|dr|drs|elec|ens|ft|gen|"
    "gov|govs|hon|insp|invt|jos|lieut|lt|maj|messrs|mfg|mlle|mme|mr|mrs|ms|msgr|mt|mtg|natl|pfc|ph|pres|prof|profs|"
    "pvt|rep|reps|rev|sen|sens|sfc|sgt|spc|st|ste|supt|supts|treas|vs|wm"
)
_NUMBER_ABBREVIATIONS = "art|ca|fig|figs|no|nos|op|pp|prop"

# Before one of these, "B." is a letter that ends a sentence and not an initial.
_SENTENCE_OPENERS = (
    "A|About|According|Additionally|After|An|As|At|But|Earlier|He|Her|Here|However|If|In|It|Last|Many|More|Mr\\.|"
    "Ms\\.|Now|Once|One|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There|These|They|This|We|What|When|"
    "While|Yet|You"
)

# Words whose full stop may belong to them.
_ABBREVIATIONS = (_CLOSING_ABBREVIATIONS, _CAPITALISED_ABBREVIATIONS, _OPENING_ABBREVIATIONS, _NUMBER_ABBREVIATIONS)
_MAY_KEEP_STOP = frozenset("|".join(_ABBREVIATIONS).lower().split("|")).union(ascii_lowercase)

_BRACKET_NAMES = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_SYMBOL_NAMES = _BRACKET_NAMES | {
    "¢": "cents", "£": "#", "¤": "$", "₠": "$", "€": "$", "\x80": "$",
    "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3",
    "&amp;": "&", "&lt;": "<", "&gt;": ">",
}  # fmt: skip
_QUOTE_NAMES = str.maketrans({
    "‘": "`", "‛": "`", "‹": "`", "\x91": "`", "’": "'", "›": "'", "\x92": "'",
    "“": "``", "«": "``", "\x93": "``", "”": "''", "»": "''", "\x94": "''",
})  # fmt: skip
# A token that spans a space holds a no-break space instead.
_INSIDE_TOKEN = str.maketrans({" ": "\xa0", "(": "-lrb-", ")": "-rrb-"})

_LINE_SEPARATORS = re.compile("[\n\r\v\f\x85\u2028\u2029]")
# Words and numbers that are common enough to be worth reading without trying every rule.
_LATIN = "[A-Za-zÀ-ÖØ-öø-ÿ]+"
_SIMPLE_WORD = re.compile(rf" *(?P<word>{_LATIN}(?:-{_LATIN})*|[0-9]+(?= [A-Za-z]))(?P<tail>'s|[,.]?) ")


def treebank_tokenize(sentence: str) -> str:
    """Return lower-case tokens joined by spaces, less the punctuation that pycocoevalcap removes."""
    body = sentence.removesuffix(".")
    # Most captions are only letters, spaces, commas and a final stop.
    plain = body.replace(", ", " ").lower().strip(" ")
    if sentence.isascii() and plain.replace(" ", "").encode().isalpha() and not _FUSED_WORD.search(plain):
        has_stop = len(body) < len(sentence)
        if not (has_stop and plain.rpartition(" ")[2] in _MAY_KEEP_STOP):
            return " ".join(plain.split()) if "  " in plain else plain
    return " ".join(_scan(sentence))


def treebank_tokenize_all(sentences: Sequence[str]) -> list[str]:
    """The same words for each, sooner. One that is already lower-case words keeps its spaces as they are."""
    text = " ".join(sentences)
    if not text.isascii() or any(word in text for word in _FUSED_WORDS):
        return list(map(treebank_tokenize, sentences))
    return [one if not one.encode().translate(None, _PLAIN) else treebank_tokenize(one) for one in sentences]


def _scan(sentence: str) -> list[str]:
    """At each position the rule that sees furthest wins, and the earlier rule wins a tie."""
    text = _LINE_SEPARATORS.sub(" ", sentence) + " "
    tokens = []
    position = 0
    while position < len(text):
        simple = _SIMPLE_WORD.match(text, position)
        if simple and _stands_alone(word := simple["word"].lower(), simple["tail"]):
            tokens += [word, "'s"] if simple["tail"] == "'s" else [word]
            position = simple.end()
            continue
        # A character that no rule knows, such as an emoji, is dropped like a space.
        token, furthest, token_end = "", position, position + 1
        if text[position] != " ":
            for pattern, rewrite in _rules():
                match = pattern.match(text, position)
                if match and match.end() > furthest:
                    token, furthest, token_end = rewrite(match[1]).lower(), match.end(), match.end(1)
        if token not in _PUNCTUATION:
            tokens.append(token)
        position = token_end
    return tokens


def _stands_alone(word: str, tail: str) -> bool:
    return word not in _FUSED_WORDS and not (tail == "." and word in _MAY_KEEP_STOP)


_Rule = tuple[re.Pattern[str], Callable[[str], str]]


def _rule(token: str, before: str = "", rewrite: Callable[[str], str] = str) -> _Rule:
    """Group 1 of the pattern is the token. The rest is context, which counts towards the match's length."""
    return re.compile(f"({token})(?:{before})"), rewrite


@cache
def _rules() -> tuple[_Rule, ...]:
    # Python's \w takes in superscripts, fractions and other numerals, which are symbols here.
    numerals = "²³¹¼-¾\u2070-\u2089\u2150-\u2189\u2460-\u24ff\u2776-\u2793\U00010000-\U0010ffff"
    alpha = rf"[^\W\d_{numerals}]"
    alnum = rf"[^\W_{numerals}]"
    marks = (
        "\xad\u02c2-\u036f\u0483-\u0487\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0615-\u061a\u064b-\u065e"
        "\u0670\u06d6-\u06ed\u0900-\u0903\u093c-\u094e\u0951-\u0955\u0962\u0963\u0981-\u0983\u09bc-\u09e3\u0a01-\u0a03"
        "\u0a3c-\u0a4d\u0a81-\u0a83\u0abc-\u0acd\u0b82\u0bbe-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d48"
        "\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ecd"
    )
    # Atomic, because some of the marks are letters too, and a run of them would backtrack exponentially.
    letter = rf"(?>{alpha}|[{marks}]|&[aeiouAEIOU](?:acute|grave|uml);)"
    letter_or_digit = rf"(?:{letter}|\d)"
    word = rf"{letter}{letter_or_digit}*(?:[.!?]{letter}{letter_or_digit}*)*"

    curly = "(?:[’\x92]|&apos;)"
    apostrophe = f"(?:'|{curly})"
    any_apostrophe = f"(?:[`‘‛\x91]|{apostrophe})"
    clitic = f"{apostrophe}(?i:[smd]|re|ve|ll)"
    negation = f"[nN]{any_apostrophe}[tT]"

    part = f"(?:[dDoOlL]{any_apostrophe}{alnum})?{alnum}+"
    compound = f"{part}(?:[-_\u058a\u2010\u2011]{part})*"
    initials = r"[A-Za-z](?:\.[A-Za-z])+"
    dotted_compound = rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{initials}\.|[A-Za-z0-9]+))+"
    slashed_part = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
    company = "[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
    capitalised = "|".join(f"{name[0]}(?i:{name[1:]})" for name in _CAPITALISED_ABBREVIATIONS.split("|"))
    closing_abbreviation = rf"(?:(?i:{_CLOSING_ABBREVIATIONS}|ph\.d|ed\.d)|{capitalised})\."
    openers = "|".join(f"{name[0]}(?i:{name[1:]})" for name in _SENTENCE_OPENERS.split("|"))

    url_end = r"[^\s\"<>|.!?(){},-]"
    url_path = rf"(?:/[^\s\"<>|()]+{url_end})?"
    email_part = r"[^\s\"<>|(){}.]+"
    tag_name = r"[A-Za-z][A-Za-z0-9_:.-]*"
    tag = rf"<(?:/{tag_name}|{tag_name}(?: +{tag_name}(?: *= *(?:\"[^\"]*\"|'[^']*'))?)*(?: */)?) *>"
    extensions = (
        "bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl|png|ppt|ps|py|sql|"
        "tar|txt|wav|x|xml|zip"
    )
    eye = r"[-^x=~<>']"
    symbols = (
        r"!-/:-@\[-`{-~\x80¡-©¬®-´¶-¹¼-¿×÷\u060c\u061b\u061f\u066a\u06d4\u0964\u0965\u0e3f\u2016\u2017\u2020-\u2023"
        r"\u2030-\u2038\u203b\u203e-\u2042\u2044\u2070-\u208e₠₤€\u2100-\u214f\u2153-\u215e\u2190-\u2bff"
        r"\u3001\u3002\u3012\u30fb\uff01-\uff65\uffe0\uffe1\uffe5\uffe6"
    )

    return (
        # Contractions
        _rule("(?i:can(?=not)|(?:gon|wan)(?=na)|got(?=ta)|(?:lem|gim)(?=me))", "(?i:not|na|ta|me)"),
        _rule("'[tT]", "(?i:is|was)"),
        _rule(word, clitic, _without_soft_hyphens),
        _rule("[A-Za-z]*[A-MO-Za-mo-z]", negation),
        _rule(word, rewrite=_without_soft_hyphens),
        # Words that keep an apostrophe
        _rule(f"{apostrophe}(?i:n{apostrophe}|em|till?|cause|[2-9]0s)"),
        _rule(f"{curly}[nN]"),
        _rule("'[nN]", r"\s"),
        _rule(f"(?i:dunkin|somethin|ol|[dlj]){apostrophe}"),
        _rule(f"[yY]{apostrophe}", alpha),
        _rule(f"[A-HJ-XZn]{any_apostrophe}{alpha}{{2,}}"),
        _rule(f"{alpha}+[aeiouyAEIOUY]{any_apostrophe}[aeiouA-Z]{alpha}*"),
        _rule(rf"(?i:c'mon|cont'd\.|e'er|ev'ry|li'l|nat'l|nor'easter|s'mores|o{any_apostrophe}o)"),
        _rule(rf"{apostrophe}\d\d", r"\s"),
        _rule(clitic, "[^A-Za-z]", _with_plain_quotes),
        _rule(f"{curly}(?i:[smd]|re|ve|ll)", rewrite=_with_plain_quotes),
        _rule(negation, "[^A-Za-z]", _with_plain_quotes),
        # Addresses and markup
        _rule(rf"(?i:https?)://[^\s\"<>|(){{}}]+{url_end}"),
        _rule(rf"www\.(?:[^\s\"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}{url_path}"),
        _rule(rf"(?:[a-z#%&*+~]+\.)+(?i:com|net|org|edu){url_path}"),
        _rule(rf"<?[A-Za-z0-9][^\s\"<>|(){{}}]*@{email_part}(?:\.{email_part})*>?"),
        _rule(rf"@[A-Za-z_][A-Za-z0-9_]*|#{letter}+|&#\d+;"),
        _rule(rf"{tag}|<[!?][A-Za-z-][^>]*>", rewrite=lambda token: token.replace(" ", "\xa0")),
        _rule("&(?i:amp|lt|gt);", rewrite=_symbol_name),
        _rule("&(?:quot|apos|nbsp|mdash|ndash);", rewrite=_nothing),
        # Numbers
        _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
        _rule(r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)"),
        _rule(r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|⁄)\d{1,4}", rewrite=_as_one_token),
        _rule(r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}", rewrite=_as_one_token),
        _rule(r"[A-Z]*\$|[⁰¹²³⁴-⁹]+|[₀-₉]+"),
        # Full stops that stay with their word
        _rule("[A-Za-z]", rf"\.\s+(?:{openers}|{tag})\s"),
        _rule(closing_abbreviation, "..?"),
        _rule(rf"(?:(?i:{_OPENING_ABBREVIATIONS})|{initials}|[A-Za-z])\."),
        _rule(rf"(?i:{_NUMBER_ABBREVIATIONS})\.", r"\s?\d"),
        *(_rule(rf"{stem}\.", "[,;:、]") for stem in (word, compound, dotted_compound, company)),
        _rule(rf"{letter_or_digit}+(?:\.{letter_or_digit}+)*\.(?i:{extensions})", r"[\s.?!,]"),
        # Compounds
        _rule(compound),
        _rule(dotted_compound),
        _rule(rf"{slashed_part}(?:\\?/{slashed_part}){{1,2}}"),
        _rule(company, rewrite=lambda token: token.replace("&amp;", "&")),
        _rule(r"(?i:c\+\+|[cf]#|pro-|anti-|s&p-500|-[lr][rsc]b-)"),
        # Faces, punctuation and symbols
        _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", _as_one_token),
        _rule(rf":3(?![A-Za-z0-9])|{eye}_{eye}|\({eye}[_.]?{eye}\)", rewrite=_as_one_token),
        _rule("''|[`‘-‟‹›«»\x91-\x94]{1,2}", rewrite=_with_plain_quotes),
        _rule(r"-{5,}|[?!]+|\*+|(?:\\\*){1,3}|@+|#+|_+|<<|>>"),
        _rule(r'-{1,4}|\.{3,5}|\.(?: \.){2,4}|"', rewrite=_nothing),
        _rule(f"[{symbols}]", rewrite=_symbol_name),
    )


def _nothing(token: str) -> str:
    return ""


def _symbol_name(token: str) -> str:
    return _SYMBOL_NAMES.get(token.lower(), token)


def _as_one_token(token: str) -> str:
    return token.translate(_INSIDE_TOKEN)


def _with_plain_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTE_NAMES)


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")
