from hypothesis import given
from hypothesis import strategies as st

from jobtail.model.tasks import TaskSet


@st.composite
def task_sets(draw):
    runs, start = [], 0
    for gap, length, step in draw(st.lists(st.tuples(*[st.integers(1, 7)] * 3), max_size=5)):
        runs.append(range(start + gap, start + gap + length * step, step))
        start = runs[-1][-1]
    return TaskSet(runs)


@given(task_sets(), task_sets(), st.integers(0, 80))
def test_ranges_behave_as_sets(one, other, task):
    assert list(one & other) == sorted(set(one) & set(other))
    assert list(one - other) == sorted(set(one) - set(other))
    assert list(one | other) == sorted(set(one) | set(other))
    assert (task in one, len(one)) == (task in set(one), len(set(one)))
    assert list(TaskSet.parse(str(one))) == list(one)


@given(task_sets(), st.lists(st.tuples(st.booleans(), st.integers(0, 40))))
def test_tasks_come_and_go_one_by_one(tasks, changes):
    expected = set(tasks)
    for is_added, task in changes:
        (tasks.add if is_added else tasks.remove)(task)
        (expected.add if is_added else expected.discard)(task)
        assert list(tasks) == list(TaskSet.parse(str(tasks))) == sorted(expected)
