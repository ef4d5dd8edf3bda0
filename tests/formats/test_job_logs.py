"""The decisive line of a job's log."""

import json
import re

import pytest

from jobtail.formats.job_log.classifier import classify
from jobtail.formats.job_log.rules import CLUES, RULES
from tests.support import CAPTURES

LOGS = CAPTURES / "job-logs"
CASES = json.loads((LOGS / "cases.json").read_text())
SHAPES = (LOGS / "shapes.txt").read_text("utf-8").split("\n=== ")[1:]
# Line ends, colours, srun's --label, and a time from `ts`.
DRESSES = ("{}", "{}\r", "\x1b[1;31m{}\x1b[0m", "12: {}", "[2026-01-01 09:10:00] {}")
EPILOGUE = [
    "#######  Job Accounting  #######",
    *(f"{label:20}: 1" for label in ("Name", "QOS", "Submit", "Used walltime", "Max Mem used", "Energy")),
    "7.batch           batch    RUNNING   00:09:59    210412K",
    "Questions? Write to help@example.org",
]
SCRIPT = "/var/spool/slurmd/job7/slurm_script: line 4: "
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***"
EXITED = "srun: error: n1: task 0: Exited with exit code 1"


def work(count):
    return [f"step {number} done" for number in range(count)]


def traceback(exception, frame="<module>"):
    return ["Traceback (most recent call last):", f'  File "a.py", line 1, in {frame}', "    f()", exception]


def verdict(lines, has_failed=False):
    found = classify(lines, has_failed)
    return found and (found.finding, found.text)


def expanded(line):
    if line.startswith("@work"):
        return work(int(line.split()[1]))
    return EPILOGUE if line == "@epilogue" else [line.replace("<CR>", "\r")]


def assert_in_every_dress(lines, finding, decisive):
    for dress in DRESSES:
        found = classify([dress.format(line) for line in lines])
        assert (found and found.finding) == finding, dress
        assert found is None or found.index in decisive, dress
    if finding:
        assert classify([*lines, *EPILOGUE]).index in decisive


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_written_logs(case):
    lines = (LOGS / case["file"]).read_bytes().decode("utf-8", "replace").split("\n")
    assert_in_every_dress(lines, case["finding"], [number - 1 for number in case["lines"]])


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.partition("\n")[0])
def test_short_logs(shape):
    title, *written = shape.rstrip("\n").split("\n")
    marked = [each for line in written for each in expanded(line)]
    decisive = [index for index, line in enumerate(marked) if line.startswith(">>") and line[2:].strip()]
    lines = [line[2:] if index in decisive else line for index, line in enumerate(marked)]
    assert_in_every_dress(lines, None if title.startswith("none") else title.partition(":")[0], decisive)


@pytest.mark.parametrize(
    ("lines", "finding", "subject"),
    [
        (traceback("ModuleNotFoundError: No module named 'torch.x'"), "missing_package", "torch.x"),
        (traceback("MemoryError: Unable to allocate 11.2 GiB for an array"), "out_of_memory", "11.2 GiB"),
        (traceback("PermissionError: [Errno 13] Permission denied: '/a b'"), "permission_denied", "/a b"),
        (["Error: cannot allocate vector of size 7.5 Gb", "Execution halted"], "out_of_memory", "7.5 Gb"),
        (["Can't locate Bio/Seq.pm in @INC (you may need to)"], "missing_package", "Bio/Seq.pm"),
        (
            ["./a: error while loading shared libraries: libm.so.4: cannot open shared object file"],
            "missing_library",
            "libm.so.4",
        ),
        ([SCRIPT + "./run: No such file or directory"], "missing_file", "./run"),
        (["slurm_script: 2: blastn: not found"], "command_not_found", "blastn"),
        (["slurmstepd: error: execve(): gmx: No such file or directory"], "command_not_found", "gmx"),
        ([SCRIPT + "DATA: unbound variable"], "script_error", None),
        (["cp: error writing 'out': Disk quota exceeded"], "disk_full", None),
        (
            ["terminate called after throwing an instance of 'E'", "  what():  std::bad_alloc"],
            "out_of_memory",
            None,
        ),
        (["thread 'main' panicked at src/main.rs:2:5:", "index out of bounds"], "program_error", None),
        (["forrtl: severe (174): SIGSEGV, segmentation fault occurred"], "crash", None),
    ],
)
def test_a_finding_names_its_subject(lines, finding, subject):
    found = classify(work(3) + lines)
    assert (found.finding, found.subject, found.index) == (
        finding,
        subject,
        2 + len(lines) - (lines[-1] == "Execution halted"),
    )


def test_a_bare_kill_is_only_probably_for_memory():
    killed = SCRIPT + "81 Killed    ./a"
    assert not classify([killed]).is_certain
    assert classify([killed, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."]).is_certain


def test_an_error_long_before_the_time_limit_did_not_end_the_job():
    assert verdict([*traceback("ValueError: x"), *work(100), TIME_LIMIT]) == ("time_limit", TIME_LIMIT)


def test_a_requeued_job_is_judged_by_its_last_run():
    assert verdict([TIME_LIMIT.replace("TIME LIMIT", "JOB REQUEUE"), *work(10)]) is None


def test_a_doubtful_error_counts_where_the_job_is_known_to_have_failed():
    lines = ["Error: the mesh is not closed", *work(10)]
    assert verdict(lines) is None
    assert verdict(lines, has_failed=True) == verdict([*lines, EXITED]) == ("program_error", lines[0])


def test_a_peers_complaint_yields_to_the_rank_that_died():
    peer = [f"[rank0]: {line}" for line in traceback("RuntimeError: NCCL error: remote process exited")]
    dead = [f"[rank1]: {line}" for line in traceback("IndexError: no such row")]
    assert verdict(peer + dead) == ("program_error", dead[-1])


def test_every_rule_can_be_reached_through_a_clue():
    def alternatives(pattern):
        depth, start = 0, 0
        for mark in re.finditer(r"\\.|\[(?:\\.|[^\]])*\]|[()|]", pattern):
            depth += {"(": 1, ")": -1}.get(mark[0], 0)
            if mark[0] == "|" and not depth:
                yield pattern[start : mark.start()]
                start = mark.end()
        yield pattern[start:]

    def has_clue(text):
        plain = text.lower().replace("\\", "").removeprefix("^")
        return re.search(CLUES, plain) or plain.startswith(("[iw]d", "[iwe] ", "f[ d]", " at s+ line d"))

    assert [one for rule in RULES for one in alternatives(rule.pattern) if not has_clue(one)] == []


def test_snakemakes_own_words_yield_to_the_commands():
    wrapper = ["RuleException:", 'CalledProcessError in file "Snakefile", line 6:', "Error in rule plot:"]
    lines = ["/usr/bin/bash: line 1: gnuplot: command not found", *wrapper, *work(9), "WorkflowError:"]
    assert verdict(lines) == ("command_not_found", lines[0])
    assert classify(lines[1:]).is_echo
    in_python = ["RuleException:", 'FileNotFoundError in file "Snakefile", line 6:', "no a.csv", wrapper[2]]
    assert verdict(in_python) == ("missing_file", "no a.csv")


@pytest.mark.parametrize(
    ("above", "decisive", "finding"),
    [
        (" * [ABORT]   *", " *  \\___/    The matrix is not positive definite *", "program_error"),
        (
            "FATAL CALLED FROM FILE:  <stdin>  LINE:  314",
            "error opening the file wrfinput_d01",
            "missing_file",
        ),
        ("--> FOAM FATAL ERROR:", 'simpleFoam: cannot open case directory "/a"', "missing_file"),
        ("", "A USER ERROR has occurred: Fasta index file a.fai does not exist.", "missing_file"),
        ("", "EXITING because of FATAL ERROR: could not open genome file a.txt", "missing_file"),
        ("", "ORCA finished by error termination in SCF", "program_error"),
        ("", "OMP: Error #34: System unable to allocate necessary resources", "program_error"),
    ],
)
def test_the_messages_of_applications(above, decisive, finding):
    assert verdict([*work(5), above, decisive, *work(9)]) == (finding, decisive.strip())
