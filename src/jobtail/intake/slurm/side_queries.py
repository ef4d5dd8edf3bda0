"""What the queries about the cluster have in common: a site may lack or forbid any of them."""

from collections.abc import Callable
from typing import TypeVar

from jobtail.intake.base import UnavailableError
from jobtail.intake.tools import Tools
from jobtail.model.errors import SourceError

T = TypeVar("T")


async def ask(tools: Tools, *command: str) -> bytes:
    """The reply, with its times in Unix seconds."""
    try:
        return await tools.commands.output(list(command), {"SLURM_TIME_FORMAT": "%s"})
    except SourceError as error:
        message, program = str(error), command[0]
        if "Access/permission denied" in message:
            raise UnavailableError(f"{message}; PrivateData in slurm.conf hides it from this user") from None
        # Behind a prefix, 127 is the far side's way to say that there is no such program.
        if message.startswith((f"cannot run {program}: No such file", f"{program} exited 127")):
            raise UnavailableError(message) from None
        raise


async def ask_and_read(tools: Tools, parse: Callable[[bytes], T], *command: str) -> T:
    reply = await ask(tools, *command)
    try:
        return await tools.thread.run(parse, reply)
    except ValueError as error:
        raise SourceError(f"cannot read the reply of {command[0]}: {error}") from None
