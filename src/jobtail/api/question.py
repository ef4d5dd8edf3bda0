"""What every question has in common, and how one is found by its name.

A question is a module of this package with a function `answer(view, request)`. Its annotations give the
types of the request and of the answer, and both can be sent as JSON.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from msgspec import Meta, Struct, json

from jobtail.api.notices import Reach, Topic, notices, retention_notices
from jobtail.api.view import View
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.filter import Filter
from jobtail.model.tasks import TaskSet
from jobtail.model.text import quoted, suggest


class Freshness(Struct, frozen=True):
    """How far an answer can be trusted to be current and whole."""

    answered_at: int = 0
    written_at: int = 0  # the store's last commit
    daemon_running: bool = True
    notices: tuple[str, ...] = ()  # see notices.py


class Answer(Struct, kw_only=True):
    freshness: Freshness = Freshness()  # `ask` sets it, and keeps any notices that the question has put there


Limit: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]  # a count, an offset or an id that SQLite can take
A = TypeVar("A", bound=Answer)
T = TypeVar("T")


class Request(Struct, Generic[A], frozen=True):
    """A subclass names its answer, as in `class JobsRequest(Request[JobList])`, and has hashable fields."""

    # Whether Slurm's queue and accounting hold its answer, so that a command with no daemon can ask Slurm.
    works_without_daemon: ClassVar[bool] = False

    wanted: Filter = Filter()

    def topics(self) -> tuple[Topic, ...]:
        """What the question is about. Only sources of these give notices."""
        return ("jobs",)

    def reach(self, view: View, found: A) -> Reach:
        """The earliest times that the answer covers. It gets a notice if some of that has been deleted."""
        return {}


class Question(NamedTuple):
    request: type[Request[Any]]
    answer: type[Answer]
    function: Callable[[View, Any], Any]


def name_of(request: Request[Any]) -> str:
    return type(request).__module__.rpartition(".")[2]


def find_question(name: str) -> Question:
    module = f"{__package__}.{name}"
    exists = name.isidentifier() and find_spec(module)
    if not exists or (function := getattr(import_module(module), "answer", None)) is None:
        raise RequestError(f"there is no question {quoted(name)}")
    return Question(function.__annotations__["request"], function.__annotations__["return"], function)


def ask(view: View, request: Request[A]) -> A:
    """Raises RequestError for a bad request, and NotFoundError if what it names is not known."""
    function = find_question(name_of(request)).function

    def answer() -> A:
        _check_cluster(view, request.wanted.cluster)
        try:
            found: A = function(view, request)
        except (NotFoundError, RequestError) as error:
            # Retention may have deleted what was not found. Say so, unless the question already has.
            sought = request.topics() if isinstance(error, NotFoundError) and not error.notices else ()
            reach: Reach = {kept: 0 for kept in sought if kept != "nodes"}
            error.notices = (*_freshness(view, request, reach).notices, *error.notices)
            raise
        found.freshness = _freshness(view, request, request.reach(view, found), *found.freshness.notices)
        return found

    return view.read(answer)


def _check_cluster(view: View, cluster: str | None) -> None:
    """A mistyped cluster would otherwise look like an empty one."""
    if cluster is not None and (known := view.clusters()) and cluster not in known:
        raise RequestError(f"there is no cluster {quoted(cluster)}; {suggest(cluster, known)}")


def _freshness(view: View, request: Request[Any], reach: Reach, *own: str) -> Freshness:
    wanted = request.wanted
    all_notices = (
        *notices(view, wanted, request.topics()),
        *retention_notices(view, wanted.cluster, reach),
        *own,
    )
    return Freshness(view.now, view.written_at(), view.has_daemon(), all_notices)


def to_json(message: Request[Any] | Answer) -> bytes:
    return json.encode(message, enc_hook=_encode_tasks)


def from_json(data: bytes, kind: type[T]) -> T:
    """Raises msgspec's DecodeError for data that is not of that type."""
    return json.decode(data, type=kind, dec_hook=lambda _, text: TaskSet.parse(text))


def _encode_tasks(value: object) -> str:
    if not isinstance(value, TaskSet):
        raise NotImplementedError(f"{type(value)} cannot be sent as JSON")
    return str(value)
