"""Which jobs `why` is about when it is given no id: the newest of a name, or the asker's own."""

from jobtail.api.sql import Where, in_cluster, matching
from jobtail.api.stored_jobs import HAS_ENDED, HAS_FAILED, NamedJob, Submission
from jobtail.api.view import View
from jobtail.model.errors import RequestError
from jobtail.model.filter import Filter
from jobtail.model.tracked import NEVER
from jobtail.words.units import amount

LATEST_FAILURE = "This is your latest unsuccessful job."
_QUEUED_SHOWN = 5


def newest_named(view: View, name: str, cluster: str | None) -> list[NamedJob]:
    named = in_cluster(cluster).also("name = ?", name)
    found = (_latest(view, where, "incarnation", 1) for where in own_first(view, named, name))
    return next(filter(None, found), [])


def own_first(view: View, where: Where, name: str) -> list[Where]:
    """Many users call a job "train", so the asker's own comes before a newer one of somebody else.

    A number is most likely a mistyped id, which is not worth a search through everyone's jobs.
    """
    own = where.also("user = ?", view.viewer.user)
    return [own] if name.replace("_", "").isdecimal() else [own, where]


def own_jobs(view: View, cluster: str | None) -> tuple[list[NamedJob], str]:
    """The asker's latest unsuccessful job, or else what waits or runs; and a sentence on that choice."""
    if not view.viewer.user:
        raise RequestError("it is not known who you are; name a job, as in `jobtail why 1234`")
    own = matching(Filter(cluster=cluster, users=(view.viewer.user,)))
    queued = own.also(f"present_until = ? AND NOT {HAS_ENDED}", NEVER)
    ((count,),) = view.rows(f"SELECT count(DISTINCT public_id) FROM jobs WHERE {queued.sql}", queued.values)
    in_queue = f"You have {amount(count, 'job')} in the queue"
    unsuccessful = own.also(HAS_FAILED)
    if latest := _latest(view, unsuccessful, "coalesce(end_time, present_until)", 1):
        others = f" {in_queue}; see `jobtail jobs --me`." if count else ""
        return latest, LATEST_FAILURE + others
    if not count:
        return [], "No unsuccessful job of yours is known, and none waits or runs."
    cut = f"; these are the newest {_QUEUED_SHOWN}" if count > _QUEUED_SHOWN else ""
    jobs = _latest(view, queued, "incarnation", _QUEUED_SHOWN)
    return jobs[::-1], f"No unsuccessful job of yours is known. {in_queue}{cut}."


def _latest(view: View, where: Where, time: str, most: int) -> list[NamedJob]:
    """The latest jobs by `time`, which is an SQL expression."""
    query = (
        f"SELECT public_id, cluster, incarnation FROM jobs WHERE {where.sql} "
        f"GROUP BY +public_id, 2, 3 ORDER BY max({time}) DESC, public_id + 0 DESC LIMIT ?"
    )
    rows = view.rows(query, (*where.values, most))
    return [NamedJob(Submission(str(job_id), *rest), None) for job_id, *rest in rows]
