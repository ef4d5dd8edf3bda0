"""What the shell offers at a tab. Click completes commands, options and paths by itself."""

import time

import click

from jobtail.locations import configured_state_dir
from jobtail.model.errors import JobtailError
from jobtail.model.filter import choices
from jobtail.model.times import DAY
from jobtail.store import StoreReader

_MOST_JOBS = 100


def complete_choice(_: click.Context, option: click.Parameter, typed: str) -> list[str]:
    """The last word of a list such as FAILED,TIME."""
    before, comma, word = typed.rpartition(",")
    known = choices(option.name or "")
    return [before + comma + choice for choice in known if choice.lower().startswith(word.lower())]


def complete_job(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """The ids of the newest jobs in the queue and of the last day."""
    query = (
        "SELECT DISTINCT public_id FROM jobs WHERE present_until >= ? AND instr(public_id, ?) = 1 "
        "ORDER BY +public_id DESC LIMIT ?"
    )
    try:
        state_dir = context.params.get("state_dir") or configured_state_dir(context.params.get("config"))
        rows = StoreReader.open(state_dir).rows(query, (time.time() - DAY, typed, _MOST_JOBS))
    except JobtailError:  # a message would land in the middle of the line being typed
        return []
    return [str(job_id) for (job_id,) in rows]
