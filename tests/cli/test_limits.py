"""Input past a limit is refused, and costs neither much memory nor the records after it."""

import gzip

import pytest

from jobtail.model.limits import MIB
from tests.support import story
from tests.support.commands import jobtail, json_lines
from tests.support.slurm import J, dump

GOOD = ("\n" + dump(0, J(7))).encode()
HEAD = b"JobId=1 JobName=x\n"
OVER_A_LIMIT = {
    "line": ([b"x" * MIB] * 600, "a line is over 4 MiB"),
    "record": ([HEAD] + [b"   Key=" + b"x" * MIB + b"\n"] * 600, "a record is over 4 MiB"),
    "json": ([b'{"jobs": ["'] + [b"x" * MIB] * 600, "a line is over 128 MiB"),
    "json-lines": ([b"{\n"] + [b'"' + b"x" * MIB + b'",\n'] * 600, "a JSON document is over 128 MiB"),
    "empty-objects": ([b'{"jobs": ['] + [b"{}," * (MIB // 3)] * 100 + [b"{}]}"], "over 10,000,000 values"),
    "short-lines": ([b"[\n"] + [b"{},\n" * (MIB // 4)] * 24, "over 10,000,000 values"),
    "depth": ([b'{"jobs": ' + b"[" * 100_000], "nested more than 64 deep"),
    "array": ([J(1, "PENDING", array=(1, "0-999999999")).text().encode()], "past 4,000,000"),
}


@pytest.mark.parametrize("name", OVER_A_LIMIT)
def test_past_a_limit(tmp_path, name):
    pieces, complaint = OVER_A_LIMIT[name]
    packed = {piece: gzip.compress(piece) for piece in {*pieces, GOOD}}
    (tmp_path / "capture.gz").write_bytes(b"".join(packed[piece] for piece in (*pieces, GOOD)))
    done = jobtail("replay", "--json", tmp_path / "capture.gz", memory_mib=400)
    assert complaint in done.stderr
    assert story(json_lines(done.stdout)) == ["7 >RUNNING"]
