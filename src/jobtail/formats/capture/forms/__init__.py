"""Every form that a capture may hold. To add one, write its Block (see base.py) and list it here."""

from jobtail.formats.capture.forms.accounting import AccountingTable, CompletionRecord, SeffReport
from jobtail.formats.capture.forms.base import Block, LineForm
from jobtail.formats.capture.forms.cctools import FactoryCycle, StatusTable, read_log_line
from jobtail.formats.capture.forms.json_document import JsonBlock
from jobtail.formats.capture.forms.reports import ProfileBlock, SchedulerReport
from jobtail.formats.capture.forms.scontrol import JobBlock, NodeBlock
from jobtail.formats.capture.forms.tables import NodeTable, QueueTable

# The first to accept a line has it. A status page has no first line of its own: any known key starts one.
LINE_FORMS: tuple[LineForm, ...] = (read_log_line,)
BLOCK_FORMS: tuple[type[Block], ...] = (
    CompletionRecord,
    JobBlock,
    NodeBlock,
    JsonBlock,
    QueueTable,
    AccountingTable,
    NodeTable,
    SeffReport,
    SchedulerReport,
    StatusTable,
    FactoryCycle,
    ProfileBlock,
)


def form_starting(line: str) -> type[Block] | None:
    return next((form for form in BLOCK_FORMS if form.starts(line)), None)
