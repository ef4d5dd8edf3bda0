"""When a running job's log last grew, and whether it used to grow more often than that.

Nobody has watched the file, so its past is known only from the times in its lines, or else from how many
lines the job wrote between its start and the last write.
"""

import time

from jobtail.api.why.explanation import Explanation
from jobtail.formats.job_log.rhythm import rhythm
from jobtail.job_logs.files import Log
from jobtail.model.job_use import CurrentUse
from jobtail.model.log_paths import is_named_for
from jobtail.model.records import Job
from jobtail.model.times import DAY, MINUTE
from jobtail.words.labels import command_id
from jobtail.words.units import every, roughly, when

_SHORTEST_SILENCE = 30  # a file server may show a write this late
_WORRYING_SILENCE = 10 * MINUTE
# A silence is unusual if it is this many times the longest pause in the log, or the mean pause.
_TIMES_THE_LONGEST = 3
_TIMES_THE_MEAN = 10
# With fewer lines, or fewer seconds of writing, the mean pause says too little.
_FEWEST_LINES = 5
_SHORTEST_WRITING = 5
_BUSY_CPUS = 0.2
_BUSY_GPU = 0.05


def say_silence(explanation: Explanation, job: Job, log: Log, has_finding: bool) -> None:
    now, use = time.time(), explanation.running and explanation.running.use
    silence = max(0, now - log.modified_at)
    before = _earlier_pace(job, log, silence) if silence >= _SHORTEST_SILENCE else None
    if not before:
        explanation.say(f"Its log last grew {roughly(silence)} ago, {when(int(log.modified_at), int(now))}.")
        return
    subject = "It is busy, but has" if use and _is_busy(use, silence) else "It has"
    explanation.lines.insert(1, f"{subject} written nothing for {roughly(silence)}, where it wrote {before}.")
    is_advised = has_finding or any("scancel" in advice for advice in explanation.advice)
    if silence >= _WORRYING_SILENCE and not is_advised:
        explanation.advise(
            "It may have hung, or be in a long quiet step, or hold its output in a buffer. Check whether its "
            f"other files still change. If it has hung, `scancel {command_id(job)}` ends it."
        )


def _is_busy(use: CurrentUse, silence: float) -> bool:
    # A gain of one second in sstat's total may be rounding, so check the total too.
    is_sure = use.cpu_seconds is None or use.cpu_seconds >= _BUSY_CPUS * silence or (use.cpus or 0) > 0.5
    return ((use.cpus or 0) >= _BUSY_CPUS and is_sure) or (use.gpu or 0) >= _BUSY_GPU


def _earlier_pace(job: Job, log: Log, silence: float) -> str | None:
    """How often the job wrote before, in words. None unless this silence is unusual for it."""
    writing, tail = log.modified_at - (job.start_time or log.modified_at), log.lines[log.head_lines :]
    utc = int(log.modified_at)
    zones = {utc % DAY, (utc + time.localtime(utc).tm_gmtoff) % DAY}
    if pauses := rhythm(tail, zones, writing):
        return f"{every(pauses.usual)} before" if silence > _TIMES_THE_LONGEST * pauses.longest else None
    # Another attempt or job may have written some of the lines.
    if job.restarts or not is_named_for(log.path, job) or len(tail) < _FEWEST_LINES:
        return None
    count = len(tail) + log.tail_offset * len(tail) // sum(len(line) + 1 for line in tail)
    if writing < _SHORTEST_WRITING or silence < _TIMES_THE_MEAN * writing / count:
        return None
    lines = f"about {float(f'{count:.2g}'):,.0f}" if log.tail_offset else f"{count:,}"
    return f"{lines} lines in the {roughly(writing)} before"
