from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.cli import main
from jobtail.store import Store
from tests.support.replaying import Bench


@pytest.fixture
def bench(tmp_path):
    """It holds the store, as a running daemon does."""
    with closing(Store.open(tmp_path)) as store:
        yield Bench(store)


@pytest.fixture
def ask(tmp_path):
    def run(*arguments, **options):
        words = [*map(str, arguments), "--state-dir", str(tmp_path)]
        return CliRunner().invoke(main, words, catch_exceptions=False, **options)

    return run
