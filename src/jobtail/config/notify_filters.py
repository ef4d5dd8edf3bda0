"""Reads a rule's filters. A word that no event can hold is refused, as the rule would never fire."""

from collections.abc import Collection

from jobtail.config.types import names, one_of, suggest
from jobtail.model.attempts import CAUSES
from jobtail.model.events import KINDS
from jobtail.model.events.managers import TASK_CAUSES
from jobtail.model.node_states import STATE_WORDS as NODE_STATES
from jobtail.model.policy import StallLimits
from jobtail.model.states import END_STATES, PHASES, WAITING_STATES

_JOB_STATES = END_STATES | WAITING_STATES | PHASES | {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING"}
_STATES = [*sorted(_JOB_STATES), *sorted(NODE_STATES - _JOB_STATES)]
_KINDS_WITH_FREE_REASONS = frozenset({"node_state_changed", "source_down", "source_up"})
_LIMIT_REASONS = ("time", "memory")  # of job_near_limit


def kinds(value: object) -> frozenset[str]:
    return frozenset(one_of(kind, KINDS) for kind in names(value))


def states(value: object) -> frozenset[str]:
    """A node's state may be given whole, as in "IDLE+DRAIN" or "DOWN*"."""
    named = frozenset(state.strip().upper() for state in names(value))
    for state in named:
        for word in state.split("+"):
            one_of(word.rstrip("*~#!%$@^-"), _STATES)
    return named


def causes(value: object) -> frozenset[str]:
    known = list(dict.fromkeys((*CAUSES, *TASK_CAUSES)))
    return frozenset(one_of(cause.strip().lower(), known) for cause in names(value))


def check_reasons(reasons: Collection[str], kinds: frozenset[str], states: frozenset[str]) -> None:
    """A node's or a source's reason is free text, so a rule that asks for their events may name any."""
    if not reasons or kinds & _KINDS_WITH_FREE_REASONS or (not kinds and states - _JOB_STATES):
        return
    from jobtail.words.reasons import REASON_NAMES, is_known_reason  # most rules have no need of its tables

    own = (*StallLimits.__struct_fields__, *_LIMIT_REASONS)
    for reason in reasons:
        if reason not in own and not is_known_reason(reason):
            mend = suggest(reason, (*own, *REASON_NAMES))
            if not mend.startswith("did you mean"):
                mend = (
                    "name a stall, such as 'no_progress', or one of Slurm's reasons, such as 'TimeLimit'. "
                    'For a node\'s reason, add kinds = ["node_state_changed"]'
                )
            raise ValueError(f"reasons: {reason!r} is not known; {mend}")
