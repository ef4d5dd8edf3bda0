"""Tells which cells squeue and sinfo may have cut. They cut a value at its column's width, with no mark.

A header shows where titles are, not where columns are. So a cell's own alignment says on which side its
column has room, and a cell that leaves none may be cut.
"""

from jobtail.formats.tables.header import Header
from jobtail.formats.tables.rows import Cells, plain

# Between a left-aligned column and a right-aligned one, nothing shows the border. It is taken to be
# possible where both would have a width that people choose.
_CHOSEN_WIDTHS = frozenset({8, 9, 10, 12, 15, 16, 18, 20, 24, 25, 30, 32, 35, 40, 45, 50, 60, 80, 100})
_WIDEST_NEIGHBOUR = 12
# Nobody makes a column as narrow as NAME, but PARTITION is 9 wide by default.
_SHORTEST_FILLING_TITLE = 7
# For a table that has lost its spacing, as in a mail.
_DEFAULT_WIDTHS = {"PARTITION": 9, "NAME": 8, "USER": 8}
_DEFAULT_TITLES = ["JOBID", "PARTITION", "NAME", "USER"]


def may_be_cut(header: Header, row: str, cells: Cells, index: int) -> bool:
    columns, cell = header.columns, cells[index]
    column, size = columns[index], len(cell)
    if plain(cell).endswith("\ufffd"):  # in the middle of a character
        return True
    if header.literals:
        return size >= column.padded_width > 0
    if header.delimiter:
        return size == column.padded_width > 0
    if size < len(column.title):
        return False
    if columns[-1].end == sum(len(each.title) + 1 for each in columns) - 1:
        is_default = [each.title for each in columns[:4]] == _DEFAULT_TITLES
        return is_default and size == _DEFAULT_WIDTHS.get(column.title)
    is_left, is_right = _alignment(header, row, cells, index)
    if is_left and is_right:
        gap = column.start - (columns[index - 1].end if index else 0)
        touches = index + 1 < len(columns) and columns[index + 1].start == column.end
        return touches or (gap <= 1 and size >= _SHORTEST_FILLING_TITLE and not _is_open_ended(header, index))
    if not (is_left or is_right) and row.endswith(f"{cell} ", 0, column.end):  # cut just after a space
        return _fills_leftward(header, row, cells, index, size + 1)
    return (not is_right and _fills_rightward(header, row, cells, index)) or (
        not is_left and _fills_leftward(header, row, cells, index, size)
    )


def _is_open_ended(header: Header, index: int) -> bool:
    return index == len(header.columns) - 1 and header.length == header.columns[index].end


def _alignment(header: Header, row: str, cells: Cells, index: int) -> tuple[bool, bool]:
    """Whether the cell starts with its title, and whether it ends with it. Pasting may have moved the row."""
    column, cell = header.columns[index], cells[index]
    for shift in (0, row.find(cells[0]) + len(cells[0]) - header.columns[0].end):
        found = row.startswith(cell, column.start + shift), row.endswith(cell, 0, column.end + shift)
        if any(found):
            return found
    return False, False


def _fills_rightward(header: Header, row: str, cells: Cells, index: int) -> bool:
    column, size = header.columns[index], len(cells[index])
    if index == len(cells) - 1:
        return size == header.length - column.start and not _is_open_ended(header, index)
    after = header.columns[index + 1]
    if after.start == column.end + 1:  # it has no width of its own
        return False
    if _alignment(header, row, cells, index + 1) == (False, True):
        return size in _CHOSEN_WIDTHS and after.end - column.start - size - 1 <= _WIDEST_NEIGHBOUR
    return 0 <= after.start - column.start - size <= 1


def _fills_leftward(header: Header, row: str, cells: Cells, index: int, size: int) -> bool:
    column = header.columns[index]
    if index == 0:
        return size == column.end
    before = header.columns[index - 1]
    if column.start == before.end + 1:  # it has no width of its own
        return False
    if cells[index - 1] and _alignment(header, row, cells, index - 1) == (True, False):
        return size in _CHOSEN_WIDTHS and column.end - size - 1 - before.start in _CHOSEN_WIDTHS
    return 0 <= column.end - before.end - size <= 1
