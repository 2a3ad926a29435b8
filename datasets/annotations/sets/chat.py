"""Chat records, as LLaVA, Qwen-VL, LLaMA-Factory and ms-swift take them. The first answer is the caption."""

import re
from collections.abc import Iterator

from reelcap.datasets.annotations.cells import as_list, one_or_many
from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import BadRow, LeftOut, ReadOptions, Row

_TURN_KEYS = ("messages", "conversations", "conversation")
_EXCHANGE_KEYS = {"response": ("query",), "output": ("instruction", "input")}  # ms-swift's, and Alpaca's
_MEDIA_KEYS = ("video", "videos", "image", "images")
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
_PLACEHOLDER = re.compile(r"(?:Picture \d+: )?<(?:img|video)>([^<>]+)</(?:img|video)>|<(?:image|video)>")


def matches_record(columns: Columns) -> bool:
    names = columns.by_name.keys()
    has_exchange = any(answer in names and asks[0] in names for answer, asks in _EXCHANGE_KEYS.items())
    return not columns.has_text and (has_exchange or not names.isdisjoint(_TURN_KEYS))


def read_record(record: Record, options: ReadOptions) -> Iterator[Row]:
    """The clip's id is its media, since a chat's id names the conversation.

    Later answers are left out: they may rely on earlier turns, which a caption and its prompt do not keep.
    """
    media = [name for key in _MEDIA_KEYS for name in _names(record[key])]
    if not media or "media" in options.columns:
        media = _names(record.meaning("media")) or media
    asked, answers = [], []
    for role, content in _turns(record):
        text, shown = _content(content)
        if role == "assistant":
            answers.append(text)
        elif role == "user" and not answers:
            asked.append(" ".join(filter(None, map(str.strip, _PLACEHOLDER.split(text)[::2]))))
            media += [*shown, *filter(None, _PLACEHOLDER.findall(text))]
    media = list(dict.fromkeys(map(str, media))) or _names(record["video_id"] or record["image_id"])
    if len(media) != 1:
        reason = "chat about several files" if media else "chat without a video or image"
        yield LeftOut(record.place, str(record["id"] or ""), reason)
        return
    prompt = "\n".join(filter(None, asked))
    ids = () if "id" in options.columns else ("id", "video_id", "image_id")
    dropped = (*_MEDIA_KEYS, options.columns.get("media", "media"), *ids)
    exchange = record.with_fields(options, *dropped, media=media[0], caption=answers[:1], prompt=prompt)
    yield from record_entries(exchange, options)
    for number in range(2, len(answers) + 1):
        yield LeftOut(f"{record.place}, answer {number}", str(media[0]), "later answer in a chat")


def _turns(record: Record) -> Iterator[tuple[str | None, object]]:
    """Yield each turn's role, which is None for a system prompt or a tool, and its content."""
    if (turns := next(filter(None, (record[key] for key in _TURN_KEYS)), None)) is None:
        for exchange in as_list(record["history"]) or ():
            yield from zip(("user", "assistant"), as_list(exchange) or (), strict=False)
        for answer, asks in _EXCHANGE_KEYS.items():
            if record[answer] is not None:
                yield from [*(("user", record[key]) for key in asks), ("assistant", record[answer])]
        return
    for turn in as_list(turns) or [turns]:
        if not isinstance(turn, dict):
            raise BadRow("not a chat", 'expected turns such as {"role": "user", "content": "What is shown?"}')
        if role := turn.get("role") or turn.get("from"):
            yield _ROLES.get(str(role).lower()), turn.get("content") or turn.get("value")
        else:
            yield from (("user", turn.get("human")), ("assistant", turn.get("assistant")))


def _content(content: object) -> tuple[str, list[object]]:
    """The text of a turn, and the media that it holds as parts such as {"type": "video", "video": "a.mp4"}."""
    texts, media = [], []
    for part in one_or_many(content):
        if isinstance(part, dict):
            keys = ("video", "image", "video_url", "image_url", "path", "url")
            media += [name for key in keys for name in _names(part.get(key))]
        if not isinstance(text := part.get("text") if isinstance(part, dict) else part, str | None):
            raise BadRow("not a chat", f"the content of a turn must be text, not {text!r:.60}")
        texts.append(text)
    return "\n".join(filter(None, texts)), media


def _names(value: object) -> list[object]:
    members = as_list(value)
    names = [value] if members is None else members
    names = [name.get("path") or name.get("url") if isinstance(name, dict) else name for name in names]
    return [name.removeprefix("file://") if isinstance(name, str) else name for name in names if name not in (None, "")]
