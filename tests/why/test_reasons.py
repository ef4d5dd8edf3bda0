import pytest

from jobtail.model.records import Job
from jobtail.words.reasons import waiting_reason


def said(reason, **fields):
    job = Job(
        "9", "PENDING", user="ann", account="bio", partition="gpu", qos="short", reason=reason, **fields
    )
    return " | ".join(filter(None, waiting_reason(job)))


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("QOSMaxCpuPerUserLimit", "the jobs of ann would go over; it asks for 8 CPUs | It can start when"),
        ("QOSMaxCpuPerJobLimit", "limits CPUs for each job; it asks for 8 CPUs | Waiting will not help"),
        ("QOSMaxWallDurationPerJobLimit", "limits run time for each job; it asks for 2:00:00"),
        ("AssocMaxMemPerNode", "account bio limits memory for each node"),
        ("AssocMaxJobsLimit", "limits running jobs, and with this one the jobs of ann"),
        ("AssocGrpCPUMinutesLimit", "too little left of its budget of CPUs multiplied by time"),
        ("AssocGrpCPURunMinutesLimit", "the jobs that share the limit would go over"),
        ("MaxGRESPerAccount", "the jobs of account bio would go over"),
        ("QOSMinCpuNotSatisfied", "too little"),
        ("MaxMemPerLimit", "more memory for each CPU or node"),
        ("Dependency", "it was told to wait for other jobs"),
        ("JobHeldUser", "`scontrol release 9`"),
        ("PartitionTimeLimit", "`scontrol show partition gpu`"),
        ("ReqNodeNotAvail,_Reserved_for_maintenance", "set aside for maintenance"),
        ("ReqNodeNotAvail, Reserved for maintenance", "set aside for maintenance"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-2]", "is down, busy or set aside"),
        ("launch_failed_requeued_held", "could not launch it"),
        ("launch_failure_limit_exceeded_requeued_held", "You cannot release it"),
        ("JobHoldMaxRequeue", "You cannot release it"),
        ("job requeued in special exit state", "`scontrol release 9`"),
        ("Reservation_r_1_was_deleted", "no longer exists"),
        ("Reservation r1 is invalid", "cannot use the reservation"),
        ("MaxPoweredUpNodes", "power up"),
        ("MpiPortsBusy", "ports"),
        ("NvidiaImexChannels", "channels"),
        ("AssocGrpCpuLimit", "account bio (or an account above it) limits CPUs"),
        ("QOSGrpCpuLimit", "or else its partition's"),
        (None, "not yet given a reason"),
        ("Something{new}", "no plain words"),
    ],
)
def test_a_reason_is_put_in_plain_words(reason, words):
    assert words in said(reason, cpus=8, time_limit_seconds=7200)
