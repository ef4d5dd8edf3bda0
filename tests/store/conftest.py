from contextlib import closing

import pytest

from jobtail.model.times import DAY
from jobtail.store import Store, lock, writer
from tests.support.slurm import T0, J, dump


@pytest.fixture
def store(tmp_path):
    with closing(Store.open(tmp_path / "state")) as opened:
        yield opened


@pytest.fixture
def no_log(monkeypatch):
    """Stores are opened as on NFS or Lustre, with no write-ahead log."""
    monkeypatch.setattr(writer, "is_local", lambda _: False)
    monkeypatch.setattr(lock, "_RACE_SECONDS", 0)


def day_of_jobs(day):
    at = T0 + day * DAY
    jobs = [
        J(day * 1000 + number, "FAILED", submit=at - 9, start=at - 8, end=at - 1) for number in range(1, 201)
    ]
    return dump(day * 1440, *jobs)
