"""What commands print: tables for people, rows for programs, and notices.

A terminal gets a table that fits, drawn by rich; a pipe or a file gets every character.
"""

import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

import click
from msgspec import Struct, structs

from jobtail.model.text import clip, printable, width_of
from jobtail.words.rows import json_line, write_csv

_GAP = "  "
_NARROWEST = 8
_COMFORTABLE = 20  # a spare column is dropped before another is cut below this width


def print_json(rows: Iterable[object]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(f"{json_line(row)}\n".encode() for row in rows)
    sys.stdout.buffer.flush()


def print_csv(fields: Sequence[str], rows: Iterable[Mapping[str, object]], header: bool = True) -> None:
    write_csv(sys.stdout, fields, rows, header)
    sys.stdout.flush()


def print_structs_as_csv(kind: type[Struct], rows: Iterable[Struct]) -> None:
    print_csv(kind.__struct_fields__, map(structs.asdict, rows))


def print_error(error: object) -> None:
    """Print an error as click does, without ending the command."""
    click.echo(f"Error: {printable(error)}", err=True)


def print_notices(notices: Sequence[str], to_stderr: bool) -> None:
    """A command that keeps asking prints a notice once while it lasts. Its first sentence identifies it."""
    meta = click.get_current_context().meta
    current = {notice.partition(". ")[0]: notice for notice in notices}
    for start, notice in current.items():
        if start not in meta.get("notices", ()):
            click.secho(printable(notice), fg="yellow", err=to_stderr)
    meta["notices"] = current


def terminal_width() -> int | None:
    """None where the output is not a terminal, and so is never shortened."""
    if not sys.stdout.isatty():
        return None
    import shutil

    return max(40, shutil.get_terminal_size().columns)


def note_shortening(columns: Sequence[str] = ()) -> None:
    """Say, once and when the command ends, that text was cut or that these columns were left out."""
    context = click.get_current_context()
    if not context.meta.get("shortened"):
        context.meta["shortened"] = True
        without = f", without {', '.join(columns)}" if columns else ""
        note = f"Shortened to fit{without}.\nPipe the output, or use --json, to see all of it."
        context.call_on_close(lambda: click.secho(note, dim=True, color=context.color))


def fit_line(line: str, room: int | None) -> str:
    if room is None or width_of(line) <= room:
        return line
    note_shortening()
    return clip(line, room)


def print_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    numbers: Collection[str] = (),
    whole: Collection[str] = (),
    colours: Sequence[str | None] = (),
    spare: Sequence[str] = (),
) -> None:
    """Print rows under headings. None is shown as "-".

    The columns named in `numbers` are set to the right. They, the first column and those named in `whole`
    are never shortened. `colours` has a colour, or None, for each row. A terminal that is too narrow
    does without the `spare` columns, in their order.
    """
    cells = [[printable("-" if cell is None else cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(headings, *cells, strict=True)]
    room = terminal_width()
    if room is None or os.environ.get("TERM") == "dumb":
        _print_plain(headings, cells, widths, numbers)
        return
    flexible = [at for at, heading in enumerate(headings) if at and heading not in (*numbers, *whole)]
    kept = {at: min(width, _COMFORTABLE) if at in flexible else width for at, width in enumerate(widths)}
    if (last := len(widths) - 1) in flexible:  # it holds the free text, which is what people come to read
        kept[last] = min(widths[last], _COMFORTABLE + 10)
    left_out = []
    for heading in spare:
        if heading in headings and _span(kept.values()) > room:
            del kept[headings.index(heading)]
            left_out.append(heading)
    fitted = _fit({at: widths[at] for at in kept}, [at for at in flexible if at in kept], room)
    shown = [[row[at] for at in kept] for row in cells]
    _draw([headings[at] for at in kept], shown, list(fitted.values()), numbers, colours)
    if list(fitted.values()) != widths:
        note_shortening(left_out)


def _span(widths: Collection[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _fit(widths: dict[int, int], flexible: list[int], room: int) -> dict[int, int]:
    """Take from the widest flexible column until the table fits, or none has more to give."""
    fitted = {at: min(width, room) if at in flexible else width for at, width in widths.items()}
    while flexible and _span(fitted.values()) > room:
        widest = max(flexible, key=fitted.__getitem__)
        if fitted[widest] <= _NARROWEST:
            break
        fitted[widest] -= 1
    return fitted


def _print_plain(
    headings: Sequence[str], cells: list[list[str]], widths: list[int], numbers: Collection[str]
) -> None:
    # One very long cell overflows its column, and does not pad every other row.
    widths = [min(width, 48) for width in widths]

    def line(row: Sequence[str]) -> str:
        padded = []
        for heading, cell, width in zip(headings, row, widths, strict=True):
            padding = " " * (width - width_of(cell))
            padded.append(padding + cell if heading in numbers else cell + padding)
        return _GAP.join(padded).rstrip()

    click.echo("\n".join(map(line, (headings, *cells))))


def _draw(
    headings: Sequence[str],
    cells: list[list[str]],
    widths: list[int],
    numbers: Collection[str],
    colours: Sequence[str | None],
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, padding=(0, len(_GAP), 0, 0), pad_edge=False, header_style="bold")
    for heading, width in zip(headings, widths, strict=True):
        table.add_column(
            heading, justify="right" if heading in numbers else "left", width=width, no_wrap=True
        )
    for number, row in enumerate(cells):
        # As Text, a job named "[red]" stays a name.
        table.add_row(*map(Text, row), style=colours[number] if colours else None)
    colour_system = None if os.environ.get("NO_COLOR") else "standard"
    Console(width=_span(widths), height=1, color_system=colour_system).print(table)  # type: ignore[arg-type]
