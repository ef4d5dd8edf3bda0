"""`jobtail backup`: a copy of the store."""

from pathlib import Path

import click

from jobtail.cli.options import config_option, configured_state_dir, state_option
from jobtail.model.limits import MIB
from jobtail.model.text import printable
from jobtail.store import StoreReader
from jobtail.store.backup import back_up
from jobtail.store.schema import FILE_NAME


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@state_option
def command(file: Path, config: Path | None, state_dir: Path | None) -> None:
    """Copy the store to FILE, while the daemon runs or not.

    An earlier backup at FILE is replaced. To restore one, stop the daemon, move the state folder aside,
    and copy FILE into a new one as jobtail.db.
    """
    back_up(StoreReader.open(state_dir or configured_state_dir(config)).path, file)
    size = file.stat().st_size / MIB
    click.echo(
        printable(
            f"Wrote {file} ({size:,.1f} MiB). To restore it, copy it to an empty state folder as {FILE_NAME}."
        )
    )
