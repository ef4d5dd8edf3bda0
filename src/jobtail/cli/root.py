"""The command group. A command is imported only when it is run, so that the small ones start quickly."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from jobtail import __version__
from jobtail.cli import commands
from jobtail.model.errors import JobtailError, RequestError
from jobtail.model.text import printable

_ABSENT: Any = None  # in sys.modules, it makes an import fail


@contextmanager
def loading(without: str = "rich") -> Iterator[None]:
    """Import with the garbage collector off: searching modules for garbage takes a tenth of a short command.

    `without` is a module that a library loads if it can, and that jobtail does not need. structlog would
    load rich, which takes 7 MiB, for tracebacks that jobtail never draws.
    """
    gc.disable()
    is_hidden = sys.modules.setdefault(without, _ABSENT) is _ABSENT
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[without]
        gc.freeze()
        gc.enable()


class _CommandModules(Mapping[str, click.Command]):
    """The modules in `commands/`, by the names that people type."""

    def __init__(self) -> None:
        files = [name for name in os.listdir(commands.__path__[0]) if name.endswith(".py") and name[0] != "_"]
        self._modules = {name[:-3].replace("_", "-"): f"{commands.__name__}.{name[:-3]}" for name in files}

    def __getitem__(self, name: str) -> click.Command:
        with loading():
            command: click.Command = import_module(self._modules[name]).command
        command.name = name
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


class _Group(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        gc.freeze()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        if hasattr(sys.stdout, "reconfigure"):  # a job's name may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
            ctx.color = False
        try:
            return super().invoke(ctx)
        except JobtailError as error:
            for notice in error.notices:
                click.secho(printable(notice), fg="yellow", err=True)
            if not isinstance(error, RequestError):
                raise click.ClickException(printable(error)) from None
            name = ctx.invoked_subcommand or ""
            raise click.UsageError(printable(error), click.Context(self.commands[name], ctx, name)) from None


@click.group(cls=_Group, commands=_CommandModules(), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jobtail")
def main() -> None:
    """Follow Slurm and Work Queue, and say what happened to each job, and why.

    Start with `jobtail demo` to see it work, or `jobtail init` to set it up here.
    """
