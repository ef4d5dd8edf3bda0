"""The pipeline with no I/O around it, on a clock that the test sets."""

from jobtail.formats.capture import CaptureReader
from jobtail.formats.items import Problem, Sighting
from jobtail.formats.slurm.accounting import SACCT_FIELDS, parse_sacct
from jobtail.intake.files.capture import CaptureFeed
from jobtail.intake.managers import take_status
from jobtail.intake.metrics_page import MetricsPage
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import AccountingRound
from jobtail.intake.slurm.queue import SlurmPoll
from jobtail.machine import capture_zones
from jobtail.model.policy import MetricSettings, Origin, Scope, StallLimits
from jobtail.store import Store
from jobtail.words.events import as_stored
from jobtail.words.records import describe
from tests.support.slurm import T0


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


def read(text, timezone=None):
    """What `jobtail parse` would print, and the problems."""
    reader = CaptureReader(*capture_zones(timezone))
    items = [*reader.feed(as_bytes(text)), *reader.finish()]
    records = [row for item in items if isinstance(item, Sighting) for row in describe(item.record)]
    return records, [item for item in items if isinstance(item, Problem)]


def accounts(*jobs):
    """What sacct says, where each of these is one attempt."""
    return parse_sacct("".join(job.account_rows(SACCT_FIELDS, "@s") for job in jobs).encode(), "s", {})


class Bench:
    def __init__(self, store=None, scope=None, **limits):
        self.now, self.events, self.problems = T0, [], []
        self.store, self.limits, self.scope = (
            store or Store.scratch(),
            StallLimits(**limits),
            scope or Scope(),
        )
        self.restart()

    def restart(self):
        self.pipeline = Pipeline(
            self.store,
            self.limits,
            lambda: self.now,
            on_commit=lambda changes, _: self.events.extend(map(as_stored, changes.events)),
            on_problem=lambda origin, place, problem: self.problems.append(problem),
        )
        self._polled = set()

    def feed(self, source="captures", path="capture.txt", timezone=None, fast=True):
        origin = Origin(source, scope=self.scope)
        self.pipeline.tracker.health.of(origin)
        return CaptureFeed(self.pipeline, origin, path, "", capture_zones(timezone), fast=fast)

    def _news(self):
        before = len(self.events)
        self.pipeline.commit()
        return self.events[before:]

    def replay(self, *files, **options):
        """Gives the new events."""
        for number, text in enumerate(files, 1):
            feed = self.feed(**options)
            feed.feed(as_bytes(text))
            feed.finish(ends_snapshot=number < len(files))
        return self._news()

    def poll(
        self, minute, *jobs, source="live", kind="squeue", accounts=None, answered=True, step=0, chunk=1 << 20
    ):
        """`accounts` is sacct's answer to every question. None stands for a site with no accounting."""
        self.now = T0 + int(minute * 60)
        origin = Origin(source, scope=self.scope, live=True)
        secret = f"{self.now:016x}"
        self.pipeline.tracker.health.of(origin)
        has_accounting = accounts is not None or not answered
        poll = SlurmPoll(self.pipeline, origin, kind, secret, has_accounting=has_accounting)
        command, environment = poll.reader.arguments, poll.reader.environment
        if kind == "squeue":
            text = "".join(job.row(environment["SQUEUE_FORMAT2"], self.now) for job in jobs)
        else:
            text = "".join(
                job.text(self.now, lambda at: f"{at}@{secret}", "--details" in command) for job in jobs
            )
        reply = (text or "No jobs in the system\n" * (kind != "squeue")).encode()
        for start in range(0, len(reply), chunk):
            poll.stage(poll.reader.feed(reply[start : start + chunk]))
        poll.finish()
        if poll.accept(source not in self._polled, step) and accounts:
            poll.take_rows(accounts)
        self._polled.add(source)
        before = len(self.events)
        while poll.apply_some():
            pass
        poll.close()
        if has_accounting:
            round_ = AccountingRound(self.pipeline, origin)
            round_.open_question()
            if answered:
                round_.take(accounts)
                round_.close_question()
            else:
                round_.unanswered(is_absent=False)
        self.pipeline.succeeded(origin, 0, True)
        return self.events[before:]

    def attempts(self):
        """The stored ones, in order."""
        return self.store.attempts("1 ORDER BY length(key), key, incarnation, number", ())

    def poll_catalog(self, minute, reply, source="live", host=None, step=0):
        self.now = T0 + int(minute * 60)
        origin, before = Origin(source, scope=self.scope, live=True), len(self.events)
        take_status(
            self.pipeline,
            origin,
            reply.encode(),
            "work_queue",
            host and (host, 9123),
            source not in self._polled,
            step,
        )
        self._polled.add(source)
        self.pipeline.succeeded(origin, 0, True)
        return self.events[before:]

    def fail(self, minute, source="live"):
        self.now, before = T0 + int(minute * 60), len(self.events)
        self.pipeline.failed(Origin(source, scope=self.scope, live=True), 0, "no answer")
        return self.events[before:]

    def metrics(self, **settings):
        page = MetricsPage(MetricSettings(**settings))
        page.render(self.pipeline.tracker)
        return page.body.decode()


def replay(*files, timezone=None, **limits):
    return Bench(**limits).replay(*files, timezone=timezone)
