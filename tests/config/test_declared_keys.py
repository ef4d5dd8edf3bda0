"""A field of a Struct is all that a new key needs."""

from pathlib import Path
from typing import Literal

import pytest
from msgspec import Struct

from jobtail.config.loading import every_key
from jobtail.config.table import Table
from jobtail.config.types import Duration, FilePath
from jobtail.model.errors import ConfigError
from jobtail.model.policy import Threshold
from jobtail.model.ratios import Percentage


class Options(Struct, frozen=True):
    is_on: bool = False
    count: int = 3
    every: Duration | None = None
    patience: Threshold = 60
    near: Percentage | None = 0.9
    order: Literal["oldest", "newest"] = "oldest"
    report: FilePath | None = None


def read(**content):
    table = Table(content, "here.", Path("/etc/jobtail"))
    options = table.read(Options)
    table.refuse_unknown_keys()
    return options


def test_values_are_read_as_people_write_them():
    assert read() == Options()
    assert read(is_on=True, count=7, every="1m30s", patience="0s", near="75 %", report="r.txt") == Options(
        True, 7, 90, 0, 0.75, "oldest", Path("/etc/jobtail/r.txt")
    )
    assert read(patience=False, near=False) == Options(patience=None, near=None)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ({"is_on": "true"}, "here.is_on: must be true or false, with no quotes"),
        ({"count": 0}, "here.count: must be a whole number above 0"),
        ({"count": True}, "here.count: must be a whole number above 0"),
        ({"every": 5}, 'such as "5s"'),
        ({"near": 90}, 'such as "90%"'),
        ({"near": "120%"}, "up to 100"),
        ({"order": "Newest"}, "did you mean 'newest'?"),
        ({"evry": "1s"}, "here.evry: unknown key; did you mean 'every'?"),
    ],
)
def test_a_wrong_value_names_its_key_and_the_mend(content, complaint):
    with pytest.raises(ConfigError) as caught:
        read(**content)
    assert complaint in str(caught.value)


def test_the_list_of_keys_leaves_out_what_the_loader_fills_in():
    keys = set(every_key()["source"])
    assert {"name", "kind", "cluster", "users", "owners", "path", "progress_jobs", "catalog"} <= keys
    assert keys.isdisjoint({"origin", "options", "names_cluster"})
