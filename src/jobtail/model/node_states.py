"""What Slurm's node states mean.

A state is a base word and any number of flags, as in "IDLE+CLOUD+DRAIN". Older releases and sinfo write
some flags as one mark after the word ("DOWN*"), or fold them into it ("DRAINING").
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Final

MARKS: Final = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "!": "POWER_DOWN",
    "%": "POWERING_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
    "-": "PLANNED",
}
_MEANINGS: Final = MARKS | {
    "DRAINED": "DRAIN",
    "DRAINING": "DRAIN",
    "FAILING": "FAIL",
    "INVAL": "INVALID_REG",
    "INVALID": "INVALID_REG",
    "MAINT": "MAINTENANCE",
    "POWER": "POWERED_DOWN",
}
# For gauges, a node counts under the first of these that it has, or else under its base word.
_CONDITIONS: Final = (
    ("DOWN", {"DOWN"}),
    ("NOT_RESPONDING", {"NOT_RESPONDING"}),
    ("FAIL", {"FAIL", "INVALID_REG"}),
    ("DRAIN", {"DRAIN"}),
    ("MAINTENANCE", {"MAINTENANCE"}),
    ("POWERED_DOWN", {"POWERED_DOWN", "POWERING_DOWN"}),
    ("RESERVED", {"RESERVED"}),
)
_SWITCHED_OFF: Final = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_PASSING_FLAGS: Final = re.compile(r"\+(?:COMPLETING|PLANNED)\b|-$")

# Not one of Slurm's words. `sinfo -R` lists nodes that are down, drained or failing, but not which.
UNSPECIFIED_FAULT: Final = "UNAVAILABLE"
USABLE_STATES: Final = frozenset({"IDLE", "MIXED", "ALLOCATED", "COMPLETING"})
FAULTY_STATES: Final = frozenset({"DOWN", "NOT_RESPONDING", "FAIL", "DRAIN", "ERROR", UNSPECIFIED_FAULT})
# A node that is powered down, reserved or not yet installed is as it was meant to be.
UNAVAILABLE_STATES: Final = FAULTY_STATES | {"MAINTENANCE"}
# Every word that `state_words` can give for a state of Slurm 17.11 to 26.05.
STATE_WORDS: Final = frozenset(
    {*USABLE_STATES, *UNAVAILABLE_STATES, *_MEANINGS.values(), *filter(str.isalpha, _MEANINGS)}
    | {"FUTURE", "UNKNOWN", "BLOCKED", "CLOUD", "EXTERNAL", "RESERVED", "POWER_UP"}
    | {"DYNAMIC", "DYNAMIC_FUTURE", "DYNAMIC_NORM"}
)


@lru_cache(maxsize=256)
def _spelt_out(state: str) -> tuple[str, ...]:
    words = (_MEANINGS.get(word, word) for word in re.findall(r"[A-Z_]+|[^A-Z_+]", state))
    return tuple(dict.fromkeys(words))


def base_state(state: str) -> str:
    return re.split(r"[^A-Z_]", state)[0]


def state_flags(state: str) -> list[str]:
    """The words beside the base word: ["NOT_RESPONDING", "DRAIN"] for "DOWN*+DRAIN"."""
    return [word for word in _spelt_out(state) if word != base_state(state)]


@lru_cache(maxsize=256)
def state_words(state: str) -> frozenset[str]:
    """Every word that people use for a node in this state. "IDLE+DRAIN" is IDLE, DRAIN and DRAINED."""
    words = {base_state(state), *_spelt_out(state)}
    if "DRAIN" in words and "DRAINING" not in words:
        words.add("DRAINED" if words.isdisjoint({"MIXED", "ALLOCATED", "COMPLETING"}) else "DRAINING")
    if "MAINTENANCE" in words:
        words.add("MAINT")
    if "DOWN" not in words and not words.isdisjoint(_SWITCHED_OFF):
        words.discard("NOT_RESPONDING")  # no answer is expected of a node that is off or booting
    return frozenset(words)


@lru_cache(maxsize=256)
def summary_state(state: str) -> str:
    """The one word that a node is counted under."""
    words = state_words(state)
    return next((name for name, signs in _CONDITIONS if not words.isdisjoint(signs)), base_state(state))


@lru_cache(maxsize=256)
def lasting_state(state: str) -> str:
    """Without the flags that come and go with every job, which a poll catches only by chance."""
    return _PASSING_FLAGS.sub("", state)


def is_in_any_state(state: str, wanted: Collection[str]) -> bool:
    """Each wanted state is a whole one, as scontrol prints it, or one of `state_words`."""
    return state in wanted or not state_words(state).isdisjoint(wanted)
