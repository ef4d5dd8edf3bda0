from tests.properties import idle_cluster


async def test_every_idle_job_is_named_within_two_rounds_and_no_working_one(tmp_path):
    result = await idle_cluster.run(tmp_path, seed=1, jobs=42)
    assert result.faults == []
    assert result.due > 10
    assert result.due_after_gaps
