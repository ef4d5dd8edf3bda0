"""`/report` and `/report.csv`: the sums of `jobtail report`. With no times, they are of the last day."""

from typing import TextIO

from msgspec import structs

from jobtail.api.report import GROUPINGS, REPORT_FILTERS, Report, report
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.times import DAY
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, Page, Visit
from jobtail.words.csv_rows import write_csv

_SORTS = tuple(
    f"-{column}"
    for column in (
        "cpu_seconds",
        "attempts",
        "unsuccessful",
        "wasted_cpu_seconds",
        "gpu_seconds",
        "wait_p50_seconds",
    )
)


def _sums(store: View, now: int, by: str, wanted: Filter) -> tuple[Report, Filter]:
    if wanted.since is None and wanted.until is None:
        wanted = structs.replace(wanted, since=now - DAY)
    return report(store, by, wanted), wanted


def _gather(visit: Visit) -> Facts:
    wanted, by = visit.wanted, visit.address.get("by") or GROUPINGS[0]
    sort = visit.address.get("sort") or _SORTS[0]
    sums, period = visit.ask(by, lambda store, now: _sums(store, now, by, wanted))
    return {
        "rows": visit.page_of(sorted(sums.rows, key=lambda row: -(row[sort[1:]] or 0))),
        "sums": sums,
        "period": period,
        "by": by,
        "sort": sort,
        "groupings": GROUPINGS,
    }


def _write_csv(visit: Visit, file: TextIO) -> None:
    sums, _ = _sums(visit.store, visit.now, visit.address.get("by") or GROUPINGS[0], visit.wanted)
    write_csv(file, sums.fields, sums.rows)


PAGE = Page(
    Form(("search", *REPORT_FILTERS), {"by": GROUPINGS, "sort": _SORTS, "page": None}), _gather, _write_csv
)
