import pytest

from jobtail.api.why.explanation import Explanation
from jobtail.api.why.waiting import say_fair_share, say_licenses, say_reservation
from jobtail.model.records import Job, License, Reservation, Share
from tests.support.slurm import T0

HOUR = 3600


def said(say, fields, *more):
    told = Explanation([])
    say(told, Job("7", "PENDING", user="ann", account="bio", **fields), *more)
    return "\n".join(told.lines + told.advice)


def test_licences_that_are_used_reserved_free_or_unknown():
    pools = [License("ansys", 5, 5, 0, 0), License("matlab@db", 2, 0, 2, 1), License("idl", 9, 0, 9, None)]
    assert said(say_licenses, {"licenses": "ansys:2,matlab@db:2,idl,x"}, pools).splitlines() == [
        "It waits for 2 ansys licences, 0 of 5 free.",
        "It waits for 2 matlab@db licences, 2 of 2 free, but 1 set aside for a reservation.",
        "It asks for 1 idl licence, 9 of 9 free.",
        "It asks for 1 x licence; how many are free is not known.",
    ]


@pytest.mark.parametrize(
    ("reason", "limit", "expected_start", "is_named"),
    [
        ("ReqNodeNotAvail,_Reserved_for_maintenance", 24, None, True),
        ("ReqNodeNotAvail,_Reserved_for_maintenance", 10, None, False),
        ("Resources", 24, None, False),
        ("Resources", 24, T0 + 20 * HOUR, True),
    ],
)
def test_a_reservation_is_named_only_on_evidence(reason, limit, expected_start, is_named):
    maint = Reservation(
        "maint", T0 + 14 * HOUR + 400, T0 + 20 * HOUR, "n[1-9]", 9, None, ("MAINT",), (), (), None, False
    )
    fields = {"reason": reason, "time_limit_seconds": limit * HOUR, "start_time": expected_start}
    words = said(say_reservation, fields, [maint], T0)
    assert ("run into reservation maint" in words and "at most 14:00:00" in words) if is_named else not words


def test_the_fair_share_is_that_of_the_jobs_own_user_and_account():
    shares = [
        Share("art", "ann", None, 0.5, 0.1, 0.9, 1),
        Share("bio", None, None, 0.25, 0.6, None, 1),
        Share("bio", "ann", None, 0.5, 0.9, 0.12, 1),
        Share("bio", "bob", None, 0.5, 0.1, 0.4, 1),
    ]
    words = said(say_fair_share, {}, shares)
    assert "score is 0.12" in words and "60% of the recent use, and its fair share is 25%" in words
