"""Events, as they are stored and shown. A field with a default is left out while it holds that default."""

from typing import Any, Final, TypeAlias

from jobtail.model.events.base import Event, ProfileEvent, SourceEvent
from jobtail.model.events.jobs import JOB_KINDS, JobEvent
from jobtail.model.events.managers import MANAGER_KINDS, ManagerEvent, TaskEvent
from jobtail.model.events.nodes import NodeEvent, SuspectEvent

__all__ = [
    "JOB_KINDS",
    "KINDS",
    "MANAGER_KINDS",
    "Event",
    "JobEvent",
    "ManagerEvent",
    "NodeEvent",
    "ProfileEvent",
    "SourceEvent",
    "StoredEvent",
    "SuspectEvent",
    "TaskEvent",
]

KINDS: Final = (
    *JOB_KINDS,
    *MANAGER_KINDS,
    "task_exited",
    "node_state_changed",
    "node_suspect",
    "node_cleared",
    "profile_recorded",
    "source_down",
    "source_up",
)

# An event read back from the store, which may have been written by another version.
StoredEvent: TypeAlias = dict[str, Any]
