"""No input may crash a parser, or spoil what is stored or shown."""

import random
import re

import pytest

from tests.properties.parser_targets import TARGETS

AWKWARD = [b"", b"-1", b"0", b"9" * 20, b"9" * 5000, b"1e999", b"NaN", b"null", b"[]", b"{}", b'"x"', b"true"]
AWKWARD += [b"\n", b"\0", b"\xff", b"\\ud800", "²".encode(), "٣".encode(), b"1.5", b"9999-99-99T99:99:99"]


def damaged(seed, pick):
    pieces = re.split(rb"(\w+)", seed)
    for _ in range(pick.choice([1, 3, 30])):
        numbers = [index for index, piece in enumerate(pieces) if piece.isdigit()]
        index = pick.choice(numbers) if numbers and pick.random() < 0.7 else pick.randrange(len(pieces))
        pieces[index] = pick.choice(AWKWARD)
    return b"".join(pieces)


@pytest.mark.parametrize("name", TARGETS)
def test_awkward_values_in_real_captures(name):
    (target, make_seeds), pick = TARGETS[name], random.Random(name)
    seeds = make_seeds()
    assert seeds
    for _ in range(200):
        target(damaged(pick.choice(seeds), pick))


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    "huge", [b"999999999", b"4294967295", b"9" * 12, b"9" * 18, b"9" * 18 + b"P", b"9" + b"0" * 18]
)
def test_huge_numbers_together_still_fit_the_store(name, huge):
    (target, make_seeds), pick = TARGETS[name], random.Random(name)
    seeds = make_seeds()
    assert seeds
    for _ in range(15):
        target(
            re.sub(
                rb"\d+[MG]?", lambda number: huge if pick.random() < 0.4 else number[0], pick.choice(seeds)
            )
        )
