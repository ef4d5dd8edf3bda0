"""Which events a rule wants, and how a batch of them reads."""

import re
from collections import Counter

from msgspec import Struct

from jobtail.config import NotifyRule
from jobtail.model.events import StoredEvent
from jobtail.model.text import clip
from jobtail.outputs import wording
from jobtail.outputs.timeline import seconds

_LINES_SHOWN = 20
# What chat services would take for a mention, a link, a tag or a code block.
_ACTIVE_TEXT = re.compile(r"[@<`]|\](?=\()|:(?=//)")


class Message(Struct):
    id: str  # the same for every attempt, so that a receiver can drop a repeat
    title: str
    text: str
    events: list[StoredEvent]


def is_wanted(rule: NotifyRule, event: StoredEvent, now: float) -> bool:
    """A rule that names no kind, state or reason wants trouble."""
    if now - seconds(event["time"]) > rule.max_age:
        return False
    if not (rule.kinds or rule.states or rule.reasons or wording.is_trouble(event)):
        return False
    tests = (
        (rule.kinds, event["kind"]),
        (rule.states, event.get("to")),
        (rule.users, event.get("user") or event.get("owner")),
        (rule.reasons, event.get("reason")),
    )
    return all(not allowed or value in allowed for allowed, value in tests)


def compose(rule: NotifyRule, events: list[StoredEvent]) -> Message:
    lines = [wording.headline(event) for event in events[:_LINES_SHOWN]]
    if len(events) > _LINES_SHOWN:
        lines.append(f"… and {len(events) - _LINES_SHOWN} more; see `jobtail events`")
    if len(events) == 1:
        title = f"{wording.subject(events[0])} {wording.change(events[0])}"
    else:
        tally: Counter[str] = Counter()
        for event in events:
            tally[event.get("to") or event["kind"]] += event["count"]
        title = ", ".join(f"{count} {what}" for what, count in tally.most_common())
    text = "\n".join(_defuse(line) if index < _LINES_SHOWN else line for index, line in enumerate(lines))
    return Message(
        f"{rule.name}-{events[0]['id']}-{events[-1]['id']}",
        _defuse(clip(f"jobtail: {title}", 120)),
        text,
        events,
    )


def _defuse(text: str) -> str:
    return _ACTIVE_TEXT.sub(lambda match: match[0] + "\N{ZERO WIDTH SPACE}", text)
