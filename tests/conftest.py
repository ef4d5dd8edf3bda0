import time

import pytest
from hypothesis import HealthCheck, settings

from tests.support.scheduler import Scheduler

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=1000)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_surroundings(monkeypatch, tmp_path_factory):
    """No test may read or write the configuration and state of whoever runs it."""
    home = tmp_path_factory.mktemp("home")
    (home / "empty.toml").touch()
    monkeypatch.setenv("JOBTAIL_CONFIG", str(home / "empty.toml"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    # With no configuration, a Slurm client that a test reaches by accident would ask DNS for a controller.
    monkeypatch.setenv("SLURM_CONF", str(home / "empty.toml"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TZ", "UTC")
    for name in ("STATE_DIRECTORY", "NOTIFY_SOCKET", "CATALOG_HOST"):
        monkeypatch.delenv(name, raising=False)
    time.tzset()


@pytest.fixture(autouse=True)
def _as_in_a_large_queue(monkeypatch):
    """Daemons in processes of their own keep the real limits, so the tests take both ways."""
    monkeypatch.setattr("jobtail.tracking.queued_jobs.PACKED_ABOVE", 0)
    monkeypatch.setattr("jobtail.intake.slurm.queue.PACKED_ABOVE", 0)


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    stand_in = Scheduler(tmp_path / "bin")
    monkeypatch.setenv("PATH", stand_in.path)
    return stand_in
