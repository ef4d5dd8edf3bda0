"""No input may crash a parser, or spoil what is stored or shown."""

import random
import re

import pytest

from tests.properties.mutations import mutated
from tests.properties.parser_targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_real_captures(name):
    (target, make_seeds), pick = TARGETS[name], random.Random(name)
    seeds = make_seeds()
    assert seeds
    for _ in range(60):
        target(mutated(pick.choice(seeds), pick))


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    "huge", [b"999999999", b"4294967295", b"9" * 12, b"9" * 18, b"9" * 18 + b"P", b"9" + b"0" * 18]
)
def test_huge_numbers_together_still_fit_the_store(name, huge):
    (target, make_seeds), pick = TARGETS[name], random.Random(name)
    seeds = make_seeds()
    assert seeds
    for _ in range(6):
        target(
            re.sub(
                rb"\d+[MG]?", lambda number: huge if pick.random() < 0.4 else number[0], pick.choice(seeds)
            )
        )
