"""The newest events of one job, one task or one array. The work follows the page, not the array's size."""

from collections.abc import Collection

from jobtail.api.conditions import Where
from jobtail.api.view import View
from jobtail.model.events import StoredEvent
from jobtail.model.tasks import TaskSet
from jobtail.model.tracked import NEVER


def latest_events(
    view: View,
    job_id: str,
    cluster: str | None,
    limit: int,
    before: int | None = None,
    tasks: TaskSet | None = None,
    own_ids: Collection[str] = (),
) -> list[StoredEvent]:
    """Oldest first, of every job that has had the id.

    A task's events are under its array's id until it starts. `own_ids` are those that it had after that.
    """
    where = Where().also("+id < ?", before or NEVER).also("cluster = coalesce(?, cluster)", cluster)
    if tasks:
        listed = "json_extract(CAST(body AS TEXT), '$.array_tasks')"
        where = where.also(
            f"has_any_task(array_job_id, {listed}, json_array(json_array(?, ?)))", job_id, str(tasks)
        )
    if own_ids:
        ways = [where.among("job_id", {job_id, *own_ids})]
    else:
        ways = [where.also("array_job_id = ?", job_id), where.also("job_id = ?", job_id)]
    found: dict[int, StoredEvent] = {}
    for way in ways:
        events = view.events_where(f"{way.sql} ORDER BY id DESC LIMIT ?", (*way.values, limit))
        found.update((event["id"], event) for event in events)
    return [found[number] for number in sorted(found)[-limit:]]
