"""Reads the reply to an instant query of Prometheus's HTTP API."""

from typing import Generic, TypeVar

from msgspec import DecodeError, Struct, field, json

from jobtail.model.errors import SourceError
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.text import clip, printable

Labels = TypeVar("Labels")


class _Sample(Struct, array_like=True, gc=False):
    time: float
    value: float


class _Series(Struct, Generic[Labels], gc=False):
    metric: Labels
    sample: _Sample = field(name="value")


class _Data(Struct, Generic[Labels]):
    result: list[_Series[Labels]]


class _Reply(Struct, Generic[Labels], rename="camel"):
    status: str
    data: _Data[Labels] | None = None
    error: str = "no reason given"
    warnings: list[str] = []  # how Thanos and remote reads say that a part is missing
    is_partial: bool = False  # how VictoriaMetrics does


def parse_vector(reply: bytes, labels: type[Labels]) -> list[tuple[Labels, float]]:
    """Each series's labels and value. A value that is no amount, such as NaN, is left out."""
    try:
        read: _Reply[Labels] = json.decode(reply, type=_Reply[labels], strict=False)  # type: ignore[valid-type]
    except (DecodeError, UnicodeError):
        raise SourceError("the reply is cut short, or is not a list of series from Prometheus") from None
    if read.status != "success" or read.data is None:
        raise SourceError(f"Prometheus refused it: {clip(printable(read.error), 200)}")
    # Some releases put remarks on a query's style among the warnings.
    warnings = [warning for warning in read.warnings if not warning.startswith("PromQL info")]
    if warnings or read.is_partial:
        raise SourceError(clip(printable(": ".join(["the reply is partial", *warnings[:1]])), 200))
    return [
        (each.metric, value)
        for each in read.data.result
        if 0 <= (value := each.sample.value) < LARGEST_NUMBER
    ]
