"""Damages a capture and keeps its structure: values, cells, columns, lines, margins and JSON members."""

import json
import re

AWKWARD = [b"", b"-1", b"0", b"9" * 20, b"9" * 5000, b"1e999", b"NaN", b"null", b"[]", b"{}", b'"x"', b"true"]
AWKWARD += [b"\n", b"\0", b"\xff", b"\\ud800", "²".encode(), "٣".encode(), b"1.5", b"9999-99-99T99:99:99"]
AWKWARD += b"""| + . , % * N/A (null) Unknown None 4294967294 4294967295 65534 999999999 5_[1-4000000%2]
5_[ 5_7 5+1 5.batch 5_9+ n[0-99999] n[1-3][1-3] n[9-1] PD R CG PENDING RUNNING REQUEUED RESIZING NODE_FAIL
REVOKED CANCELLED+ OUT_OF_ME+ COMPLETIN down* drng~ idle+drain 0:125 1-00:00:00 00:01.250 UNLIMITED 0xFF 4Gc
JOBID STATE NODELIST TIME_LEFT JobID JobIDRaw State Cluster gpu:(null):3 gpu:a100(CNT:3)""".split()
LINES = [
    b"", b"Tue Mar  4 10:01:00 UTC 2025", b"2025-03-04T10:02:00Z", b"CLUSTER: birch",
    b"No jobs in the system", b"$ squeue -u ann",
    b"slurm_load_jobs error: Socket timed out", b"Every 2.0s: squeue   h: Tue Mar  4 10:00:00 2025",
    b"JobID|State", b"JOBID ST", b"Job ID: 5", b"<pre>", b"{", b"------ ---",
]  # fmt: skip
MARGINS = [
    b"> ",
    b"# ",
    b"**",
    b"  ",
    b"Mar 04 10:00:00 ",
    b"Feb 29 23:59:60 h squeue[1]: ",
    b"[2025-03-04 10:00:00] ",
]
JSON_VALUES = [
    None,
    True,
    -1,
    0,
    2**32 - 2,
    2**64,
    1.5,
    "",
    "N/A",
    "0x5",
    "1-9%2",
    "\ud800",
    [],
    {},
    [[]],
    [{}],
]
JSON_VALUES += [["REQUEUED"], "RESIZING", "CANCELLED", {"set": True, "infinite": True, "number": 3}]


def _change_value(lines, at, pick):
    pieces = re.split(pick.choice([rb"(\w+)", rb"(\d+)", rb"([^\s|=]+)"]), lines[at])
    if len(pieces) > 1:
        index = pick.randrange(1, len(pieces), 2)
        new = pick.choice(AWKWARD if pick.random() < 0.7 else pick.choice(lines).split() or AWKWARD)
        pieces[index] = pick.choice([new, new.rjust(len(pieces[index])), new.ljust(len(pieces[index]))])
        lines[at] = b"".join(pieces)


def _change_column(lines, at, pick):
    """Narrow, drop or repeat one column in every line."""
    start, width, times = pick.randrange(len(lines[at]) + 1), pick.randrange(1, 12), pick.choice([0, 2])
    if b"|" in lines[at]:
        rows, start = [line.split(b"|") for line in lines], pick.randrange(lines[at].count(b"|"))
        lines[:] = [
            b"|".join(row[:start] + row[start : start + 1] * times + row[start + 1 :]) for row in rows
        ]
    else:
        lines[:] = [
            line[:start] + line[start : start + width] * times + line[start + width :] for line in lines
        ]


def _change_lines(lines, at, pick):
    margin, some = pick.choice(MARGINS), lines[at : at + pick.choice([1, 3, 100])]
    lines[at : at + len(some)] = pick.choice(
        [
            [pick.choice(LINES), *some],
            [pick.choice(lines), *some],
            [*some, pick.choice(LINES), *lines[:12]],
            [margin + line for line in some],
            [b" ".join(line.split()) for line in some],
            [some[0][: pick.randrange(len(some[0]) + 1)]],
            some[::-1],
        ]
    )


def _change_member(value, pick):
    if not value or not isinstance(value, dict | list) or pick.random() < 0.1:
        return pick.choice(JSON_VALUES)
    key = pick.choice(list(value)) if isinstance(value, dict) else pick.randrange(len(value))
    value = value.copy()
    if isinstance(value, list) and pick.random() < 0.2:
        value.append(value[key])
    value[key] = _change_member(value[key], pick)
    return value


def mutated(data, pick):
    changes = pick.choice([1, 1, 3, 20])
    try:
        document = json.loads(data) if pick.random() < 0.8 else None
    except (ValueError, RecursionError):
        document = None
    if document:
        for _ in range(changes):
            document = _change_member(document, pick) or document
        return json.dumps(document, indent=pick.choice([None, None, 2])).encode()
    lines = data.split(b"\n")
    for _ in range(changes):
        change = pick.choice([_change_value] * 5 + [_change_lines] * 2 + [_change_column])
        change(lines, pick.randrange(len(lines)), pick)
    return b"\n".join(lines)
