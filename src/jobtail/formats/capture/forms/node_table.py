"""sinfo's tables: by partition, by node (-N) or by reason (-R)."""

from collections.abc import Iterator, Sequence

from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.forms.table import SlurmTable
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Item
from jobtail.formats.slurm import sinfo_table
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables.rows import Cells
from jobtail.model.errors import SourceError
from jobtail.model.limits import NODES_PER_TABLE

# In the layouts of -N, the first column is as wide as its longest value.
_FITTED_TITLES = ["NODELIST", "NODES", "PARTITION", "STATE"]


class NodeTable(SlurmTable):
    program = "sinfo"
    fields = sinfo_table.FIELDS
    never_cut = sinfo_table.NEVER_CUT
    key_field = "hosts"

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        self._names: set[str] = set()  # a node has a row for each of its partitions
        self._listed = 0

    @staticmethod
    def starts(line: str) -> bool:
        may_be = ("NODELIST" in line or "HOSTNAMES" in line) and "JOBID" not in line and line.isupper()
        header = NodeTable.header_in(line) if may_be and "NODELIST(" not in line else None
        if header is None or header.names.isdisjoint({"hosts", "host_names"}):
            return False
        is_of_jobs = any(column.title in ("NAME", "TIME", "ST") for column in header.columns)
        return not is_of_jobs and ("state" in header.names or header.names >= {"reason", "reason_time"})

    def is_cut(self, text: str, cells: Cells, index: int) -> bool:
        if index == 0 and [column.title for column in self.header.columns[:4]] == _FITTED_TITLES:
            return False
        return super().is_cut(text, cells, index)

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        snapshot.recognised = True
        return iter(())

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        nodes = list(sinfo_table.nodes_from_row(row, times, snapshot.date))
        self._listed += len(nodes)
        if self._listed > NODES_PER_TABLE:
            raise SourceError(f"one sinfo table lists over {NODES_PER_TABLE:,} nodes")
        nodes = [node for node in nodes if node.name not in self._names]
        if not self.unterminated:
            self._names.update(node.name for node in nodes)
        return nodes
