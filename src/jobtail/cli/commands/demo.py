"""`jobtail demo`: the daemon on bundled captures."""

import asyncio
import tempfile
from pathlib import Path

import click
import structlog

from jobtail import daemon_log
from jobtail.cli.options import listen_option
from jobtail.cli.serving import serve


@click.command()
@listen_option
def command(listen: tuple[str, int] | None) -> None:
    """Run the daemon on bundled captures, and keep nothing.

    Jobs end in every way, one stalls, a Work Queue manager loses workers, and a MAQAO profile arrives.
    Then it prints a `jobtail why` to try in another terminal.
    """
    from jobtail.demo import demo_config, invitation, play

    daemon_log.configure()
    with tempfile.TemporaryDirectory(prefix="jobtail-demo-") as folder:
        config = demo_config(Path(folder), listen)

        async def show(url: str) -> None:
            structlog.get_logger().info("demo", open=url, metrics=f"{url}metrics", stop="Ctrl-C")
            await play(Path(folder))
            click.echo(invitation(config))

        asyncio.run(serve(config, lambda: config, show))
