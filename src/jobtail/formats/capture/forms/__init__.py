"""Every form that a capture may hold. To add one, write its module (see base.py) and list it here."""

from jobtail.formats.capture.forms import manager_log
from jobtail.formats.capture.forms.accounting_table import AccountingTable
from jobtail.formats.capture.forms.base import Block, LineForm
from jobtail.formats.capture.forms.factory_cycle import FactoryCycle
from jobtail.formats.capture.forms.json_document import JsonBlock
from jobtail.formats.capture.forms.node_table import NodeTable
from jobtail.formats.capture.forms.queue_table import QueueTable
from jobtail.formats.capture.forms.scheduler_report import SchedulerReport
from jobtail.formats.capture.forms.scontrol_job import JobBlock
from jobtail.formats.capture.forms.scontrol_node import NodeBlock
from jobtail.formats.capture.forms.seff import SeffReport
from jobtail.formats.capture.forms.status_table import StatusTable
from jobtail.formats.capture.forms.topology import ProfileBlock

# The first to accept a line has it. A status page has no first line of its own: any known key starts one.
LINE_FORMS: tuple[LineForm, ...] = (manager_log.read,)
BLOCK_FORMS: tuple[type[Block], ...] = (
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
