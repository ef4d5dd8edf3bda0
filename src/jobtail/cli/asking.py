"""What the commands that ask questions share: their client, their filters, and completion."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from jobtail.api.job_ids import JobIdsRequest
from jobtail.cli.command_client import CommandClient
from jobtail.cli.options import config_option, server_option, state_option
from jobtail.host.users import user_name
from jobtail.model.errors import JobtailError
from jobtail.model.filter import ALL_FILTERS, Filter, choices, read_filter

_Command = TypeVar("_Command", bound=Callable[..., object])

_OPTIONS = {
    "job": ("JOB", "A job id, an array's id, or one task as 1234_7."),
    "user": ("NAME", "Only this user's. Like most filters, it takes a list: ann,bob."),
    "account": ("NAME", "Only this account's."),
    "partition": ("NAME", "Only in this partition."),
    "node": ("NAME", "Only on this node, or on any of 'gpu[01-04]'."),
    "name": ("GLOB", "Only jobs with such a name, as 'train-*'."),
    "state": ("STATE", "Such as RUNNING, timeout or PD."),
    "cause": ("CAUSE", "Such as out_of_memory or time_limit."),
    "kind": ("KIND", "Such as job_stalled."),
    "failed": (None, "Only what ended other than COMPLETED."),
    "stalled": (None, "Only what is stalled."),
    "since": (
        "TIME",
        "An age (2h, now-7days), local time (2025-03-11T12:00, yesterday) or UTC (2025-03-11T12:00Z).",
    ),
    "until": ("TIME", "Written like --since. A date alone includes that day."),
    "at": ("TIME", "As it was at this time. Written like --since."),
    "cluster": ("NAME", "Only this cluster."),
}


def pass_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say whom to ask, and pass it `client` in their place."""

    @server_option
    @config_option
    @state_option
    @wraps(command)
    def with_client(server: str | None, config: Path | None, state_dir: Path | None, **options: Any) -> None:
        command(client=CommandClient(own_name(), server, config, state_dir), **options)

    return with_client


def own_name() -> str | None:
    return user_name(os.getuid())


def filter_options(names: Collection[str]) -> Callable[[_Command], _Command]:
    """Give a command these filters, and `--me`. Their values are for `chosen_filter`."""

    def decorate(command: _Command) -> _Command:
        for name, (metavar, text) in reversed(_OPTIONS.items()):
            if name == "user":
                command = click.option("--me", is_flag=True, help="Only your own.")(command)
            if name in names and metavar:
                complete = complete_job if name == "job" else complete_choice
                command = click.option(
                    f"--{name}", multiple=True, metavar=metavar, help=text, shell_complete=complete
                )(command)
            elif name in names:
                command = click.option(f"--{name}", is_flag=True, help=text)(command)
        return command

    return decorate


def chosen_filter(options: Mapping[str, Any]) -> Filter:
    try:
        return read_filter(_pairs(options), time.time(), ALL_FILTERS)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _pairs(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, given in options.items():
        if name == "me" and given:
            if (user := own_name()) is None:
                raise ValueError(
                    f"user id {os.getuid()} has no name here; write --user NAME in place of --me"
                )
            yield "user", user
        elif given is True:
            yield name, "true"
        elif given:
            for text in [given] if isinstance(given, str) else given:
                # In a script this is an unset variable, which must not come to mean every job.
                if not text.strip():
                    raise ValueError(f"the {name} is empty; give one, as in `jobtail jobs 1234 --user ann`")
                yield name, text


def complete_choice(_: click.Context, option: click.Parameter, typed: str) -> list[str]:
    """Complete the last word of a list such as FAILED,TIME."""
    before, comma, word = typed.rpartition(",")
    known = choices(option.name or "")
    return [before + comma + choice for choice in known if choice.lower().startswith(word.lower())]


def complete_job(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    client = CommandClient(own_name(), *map(context.params.get, ("server", "config", "state_dir")))
    try:
        return client.ask(JobIdsRequest(prefix=typed)).ids
    except JobtailError:  # a message would land in the middle of the line being typed
        return []
