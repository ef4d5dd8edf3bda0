"""Signs that a job's node, and not the job, was at fault. They are told as signs, never as the cause."""

from jobtail.api import why
from jobtail.explain.asking import Asking
from jobtail.explain.explanation import Explanation
from jobtail.explain.words import amount
from jobtail.model.records import Job
from jobtail.model.states import CHOSEN_ENDS, NOT_NODE_FAILURES
from jobtail.model.times import MINUTE

_NEARLY_ALL = 0.75
_NO_OUTPUT_FILE = "0:53"


def say_node_trouble(asking: Asking, told: Explanation, cluster: str, job: Job) -> None:
    if job.cause in CHOSEN_ENDS or (job.cause is None and job.state == "COMPLETED"):
        return
    if suspect := why.suspicion(asking.view, cluster, job):
        told.say(
            f"Node {suspect.name} is suspect: {suspect.failures:,} of {suspect.attempts:,} jobs failed there "
            f"({amount(suspect.users, 'user')}), against {suspect.failures_elsewhere:,} of "
            f"{suspect.attempts_elsewhere:,} of the same users' jobs on other nodes."
        )
        advise_against(told, suspect.name)
        return
    others = why.neighbours(asking.view, cluster, job)
    if others is None:
        return
    is_most = others.failed > (others.ended + others.own_completed) / 2
    if not is_most and (job.cause in NOT_NODE_FAILURES or job.exit_code == _NO_OUTPUT_FILE):
        return  # its end has a reason of its own, and some jobs fail on every busy node
    around = f"within {why.NEIGHBOUR_WINDOW // MINUTE} minutes of this one"
    if others.failed == 1:
        told.say(f"One other user's job failed on {others.node} too, {around}. That may be chance.")
        return
    share = "all" if others.failed == others.ended else f"{others.failed:,} of the"
    told.say(
        f"Other people's jobs failed on {others.node} too: {share} {others.ended:,} that ended there "
        f"{around} ({amount(others.failed_users, 'user')})." + ("" if is_most else " That may be chance.")
    )
    nearly_all = others.failed >= (others.ended + others.own_completed) * _NEARLY_ALL
    if nearly_all and others.failed_users > 1 and job.cause not in NOT_NODE_FAILURES:
        advise_against(told, others.node)


def advise_against(told: Explanation, node: str) -> None:
    told.advise(f"The node may be at fault. To keep off it, submit with --exclude={node}.")
