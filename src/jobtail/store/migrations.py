"""The store's tables, as the steps that make them. Never edit a released step: add one.

Each step is one transaction, so a crash or a full disk leaves the store at the version before it.
"""

import sqlite3
import time
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json, msgpack

from jobtail.model.managers import run_id
from jobtail.store.schema import APPLICATION_ID, damaged


def _run(connection: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # executescript() would end the transaction
        connection.execute(statement)


def _to_version_1(connection: sqlite3.Connection) -> None:
    _run(
        connection,
        """
        CREATE TABLE events (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            recorded_at INTEGER NOT NULL,
            time TEXT NOT NULL,
            kind TEXT NOT NULL,
            user TEXT NOT NULL,
            job_id TEXT,
            array_job_id TEXT,
            body BLOB NOT NULL
        );
        CREATE INDEX events_by_job ON events (job_id) WHERE job_id IS NOT NULL;
        CREATE INDEX events_by_array ON events (array_job_id) WHERE array_job_id IS NOT NULL;
        CREATE TABLE state (
            space TEXT NOT NULL,
            key TEXT NOT NULL,
            data BLOB NOT NULL,
            retired_at INTEGER,
            last_seen INTEGER NOT NULL,
            PRIMARY KEY (space, key)
        ) WITHOUT ROWID;
        CREATE INDEX state_by_retirement ON state (retired_at) WHERE retired_at IS NOT NULL;
        CREATE TABLE horizons (space TEXT PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID
        """,
    )


_JOB_KEY_2 = """
    public_id INTEGER NOT NULL, cluster TEXT NOT NULL, key TEXT NOT NULL, incarnation INTEGER NOT NULL
"""
_JOB_FIELDS_2 = """
    state TEXT NOT NULL, user TEXT, account TEXT, partition TEXT, name TEXT, cause TEXT, node_list TEXT,
    array_id TEXT, tasks TEXT, task_count INTEGER NOT NULL DEFAULT 1, job_id TEXT NOT NULL,
    cpus INTEGER, gpus INTEGER, memory_bytes INTEGER, time_limit_seconds INTEGER, run_time_seconds INTEGER,
    submit_time INTEGER, eligible_time INTEGER, start_time INTEGER, end_time INTEGER,
    cpu_seconds_used REAL, max_rss_bytes INTEGER, reason TEXT, exit_code TEXT, restarts INTEGER, qos TEXT,
    suspend_time INTEGER, het_job_id TEXT, captured_at INTEGER, cancelled_by TEXT, dependency TEXT,
    licenses TEXT, derived_exit_code TEXT, is_cron INTEGER NOT NULL DEFAULT 0, evidence TEXT,
    work_dir TEXT, stdout_path TEXT, stderr_path TEXT, extra BLOB NOT NULL
"""


def _to_version_2(connection: sqlite3.Connection) -> None:
    """Jobs get a table of their own, attempts are added, and events get a cluster and a coarse index."""
    _run(
        connection,
        f"""
        CREATE TABLE jobs (
            {_JOB_KEY_2}, in_queue INTEGER NOT NULL, present_until INTEGER NOT NULL, retired_at INTEGER,
            stall TEXT, stalled_since INTEGER, {_JOB_FIELDS_2},
            PRIMARY KEY (public_id, cluster, key, incarnation)
        ) WITHOUT ROWID;
        CREATE INDEX jobs_by_time ON jobs (present_until);
        CREATE INDEX jobs_by_user ON jobs (user, present_until);
        CREATE INDEX jobs_by_cause ON jobs (cause, present_until) WHERE cause IS NOT NULL;
        CREATE INDEX jobs_by_failure ON jobs (present_until) WHERE state IN (
            'BOOT_FAIL', 'CANCELLED', 'DEADLINE', 'FAILED', 'NODE_FAIL',
            'OUT_OF_MEMORY', 'PREEMPTED', 'TIMEOUT'
        );
        CREATE INDEX jobs_by_stall ON jobs (stalled_since) WHERE stall IS NOT NULL;
        CREATE INDEX jobs_by_retirement ON jobs (retired_at) WHERE retired_at IS NOT NULL;
        CREATE TABLE attempts (
            {_JOB_KEY_2}, number INTEGER NOT NULL, succeeded INTEGER NOT NULL, ended_at INTEGER NOT NULL,
            recorded_at INTEGER NOT NULL, {_JOB_FIELDS_2},
            PRIMARY KEY (public_id, cluster, key, incarnation, number)
        ) WITHOUT ROWID;
        CREATE INDEX attempts_by_end ON attempts (ended_at);
        CREATE INDEX attempts_by_name ON attempts (user, name, ended_at);
        CREATE INDEX failed_attempts_by_end ON attempts (ended_at) WHERE NOT succeeded;
        CREATE INDEX attempts_by_recording ON attempts (recorded_at);
        CREATE TABLE event_blocks (
            number INTEGER PRIMARY KEY, earliest TEXT NOT NULL, latest TEXT NOT NULL,
            terms TEXT NOT NULL, names TEXT NOT NULL
        );
        CREATE INDEX event_blocks_by_end ON event_blocks (latest);
        CREATE TABLE event_terms (term TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE writer (token INTEGER NOT NULL, commits INTEGER NOT NULL, written_at INTEGER);
        INSERT INTO writer VALUES (0, 0, NULL);
        ALTER TABLE events ADD COLUMN cluster TEXT;
        UPDATE events SET cluster = json_extract(CAST(body AS TEXT), '$.cluster')
        WHERE json_valid(CAST(body AS TEXT))
        """,
    )
    if connection.execute("SELECT 1 FROM state UNION ALL SELECT 1 FROM events").fetchone():
        from jobtail.store.version_1 import fill_new_tables  # imported late, to keep commands quick to start

        fill_new_tables(connection)
    connection.execute("CREATE INDEX live_state ON state (space) WHERE retired_at IS NULL")


def _add_retention_state(connection: sqlite3.Connection) -> None:
    """Retention gets a clock, indexes for its new order, and a record of which setting deleted what."""
    _run(
        connection,
        """
        ALTER TABLE writer ADD COLUMN trusted_time INTEGER;
        ALTER TABLE writer ADD COLUMN jumped_at INTEGER;
        UPDATE writer SET trusted_time = written_at;
        CREATE INDEX jobs_by_het_job ON jobs (het_job_id) WHERE het_job_id IS NOT NULL;
        CREATE INDEX state_by_last_seen ON state (last_seen) WHERE retired_at IS NOT NULL;
        CREATE INDEX cron_attempts ON attempts (recorded_at) WHERE is_cron;
        DROP INDEX attempts_by_recording;
        ALTER TABLE horizons ADD COLUMN setting TEXT;
        INSERT INTO horizons (space, time) SELECT 'event/' || substr(space, 5), time FROM horizons
        WHERE space GLOB 'job/*';
        INSERT OR REPLACE INTO horizons (space, time)
        SELECT 'event/' || cluster, (SELECT recorded_at FROM events ORDER BY id LIMIT 1) FROM events
        WHERE (SELECT min(id) FROM events) > 1 AND cluster IS NOT NULL GROUP BY cluster
        """,
    )


def _add_manager_ids(connection: sqlite3.Connection) -> None:
    """Version 1 stored no id in a run. Version 2 stored none in a log, whose tasks are under its run's."""
    rows = connection.execute("SELECT space, key, data FROM state WHERE space GLOB 'manager/*'").fetchall()
    for space, key, data in rows:
        run = msgpack.decode(data, type=list)
        fields, log = run[:12], run[14] if len(run) > 14 else None
        own_id = (run[12] if len(run) > 12 else "") or run_id(key)
        if log:
            log[15:] = [own_id]
        connection.execute(
            "UPDATE state SET data = ? WHERE space = ? AND key = ?",
            (msgpack.encode([*fields, own_id, *run[13:]]), space, key),
        )


def _add_task_evidence(connection: sqlite3.Connection) -> None:
    """A failed task's event from version 1 has only its result and its exit code."""
    rows = connection.execute(
        "SELECT id, body FROM events WHERE kind = 'task_exited' AND NOT instr(body, ?)", (b'"evidence":',)
    ).fetchall()
    for event_id, body in rows:
        event = json.decode(body)
        status, _, signal = (event["exit_code"] or "").partition(":")
        if event["result"] == "SIGNAL":
            event["evidence"] = f"killed by {event['signal'] or f'signal {signal}'}"
        elif event["result"] == "SUCCESS":
            event["evidence"] = f"exit {status}"
        else:
            event["evidence"] = f"its result was {event['result']}"
        connection.execute("UPDATE events SET body = ? WHERE id = ?", (json.encode(event), event_id))


def _split_notification_rows(connection: sqlite3.Connection) -> None:
    """A rule's one row becomes a cursor, and a row for each recipient's backlog."""
    query = "SELECT key, data FROM state WHERE space = 'outbox'"
    for rule, data in connection.execute(query).fetchall():
        read_up_to, sending_up_to, *later = msgpack.decode(data)
        if later and later[0]:
            filters, addresses, backlogs, is_named = later
            selection = _selection_3(filters["current"])
            former = [(old["until"], _selection_3(old["selection"])) for old in filters["former"]]
        else:  # version 1 kept neither a rule's filters nor its address, and held no array back
            selection = {"wanted": {}, "only_trouble": False, "max_age": 1e12, "holds_arrays": False}
            former, addresses, backlogs, is_named = [], [], [], not rule.startswith("notify-")
            if sending_up_to:  # the receiver may have this message already, so it must keep its id
                span = {"after": read_up_to, "until": sending_up_to, "count": 1}
                batch = {"label": rule, "formed_at": time.time(), "span": span, "arrays": [], "left": 0}
                backlogs = [{"address": "", "owner": None, "arrays": {}, "batch": batch}]
                read_up_to = sending_up_to
        cursor = {"read_up_to": read_up_to, "selection": selection, "former": former}
        rows = [("outbox", rule, cursor | {"addresses": addresses, "is_named": is_named})]
        for backlog in backlogs:
            arrays = list(backlog["arrays"].values())
            if batch := backlog["batch"]:
                batch |= {"id_suffix": "", "part_bytes": batch.pop("piece_bytes", None)}
                batch["span"]["noted_at"] = batch["formed_at"]
                arrays += [held for held, _ in batch["arrays"]]
            for held in arrays:
                held["span"]["noted_at"] = held.pop("held_at")
            key = f"{rule}\n{backlog['address']}\n{backlog['owner'] or ''}"
            rows.append(("outbox/backlog", key, backlog | {"rule": rule}))
        connection.executemany(
            "INSERT OR REPLACE INTO state VALUES (?, ?, ?, NULL, 0)",
            [(space, key, msgpack.encode(value)) for space, key, value in rows],
        )


def _selection_3(old: dict[str, Any]) -> dict[str, Any]:
    wanted = {key: sorted(values) for key, values in old.items() if isinstance(values, list) and values}
    return {
        "wanted": wanted,
        "only_trouble": wanted.keys().isdisjoint(("kinds", "states", "reasons", "causes")),
        "max_age": old.get("max_age", 86_400),
        "holds_arrays": old.get("arrays", "summary") == "summary",
    }


def _add_gpu_efficiency(connection: sqlite3.Connection) -> None:
    for table in ("jobs", "attempts"):
        connection.execute(f"ALTER TABLE {table} ADD COLUMN gpu_efficiency REAL")


def _add_sums(connection: sqlite3.Connection) -> None:
    """The daemon fills them as it opens the store. A command that reads an upgraded copy does without."""
    _run(
        connection,
        """
        CREATE TABLE sums (
            block TEXT, user TEXT, cluster TEXT, account TEXT, partition TEXT, qos TEXT, state TEXT,
            cause TEXT, outcome TEXT, ends REAL, cpu REAL, gpu REAL, memory REAL,
            measured_cpu REAL, used_cpu REAL, unused_cpu REAL, measured_gpu REAL, used_gpu REAL,
            measured_memory REAL, used_memory REAL, waits TEXT,
            PRIMARY KEY (block, user, cluster, account, partition, qos, state, cause, outcome)
        ) WITHOUT ROWID;
        CREATE TABLE midnights (day TEXT PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;
        ALTER TABLE writer ADD COLUMN summed_until INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE writer ADD COLUMN unsummed INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE writer ADD COLUMN days_since INTEGER NOT NULL DEFAULT 0;
        UPDATE writer SET unsummed = (SELECT count(*) FROM attempts);
        CREATE INDEX long_attempts ON attempts (ended_at, start_time, run_time_seconds)
        WHERE max(ended_at - coalesce(start_time, ended_at), coalesce(run_time_seconds, 0)) > 14400;
        CREATE INDEX vanished_jobs ON jobs (user)
        WHERE NOT in_queue AND state IN ('VANISHED', 'RUNNING');
        INSERT INTO horizons (space, time) SELECT 'unsummed/' || substr(space, 5), time FROM horizons
        WHERE space GLOB 'job/*'
        """,
    )


_COUNTER_LABELS_1 = {
    "jobtail_events_total": "kind",
    "jobtail_job_cpu_seconds_total": "state partition",
    "jobtail_job_ends_total": "state",
    "jobtail_job_exits_total": "state exit_code partition",
    "jobtail_job_gpu_seconds_total": "state partition",
    "jobtail_job_requeues_total": "partition",
    "jobtail_job_run_seconds": "state partition",
    "jobtail_job_transitions_total": "from to partition",
    "jobtail_job_wait_seconds": "partition",
    "jobtail_records_rejected_total": "source reason",
    "jobtail_series_overflow_total": "metric",
    "jobtail_source_failures_total": "source",
    "jobtail_task_exits_total": "source result exit_code",
}
_BUCKETS_1 = (10, 60, 300, 900, 3600, 14_400, 43_200, 86_400, 259_200, 604_800)


def _add_label_names(connection: sqlite3.Connection) -> None:
    """Version 1 stored a counter without its label names and bucket bounds."""
    for key, data in connection.execute("SELECT key, data FROM state WHERE space = 'counter'").fetchall():
        name, labels, values, *described = msgpack.decode(data, type=list)
        if not any(described):
            names = ["cluster", *_COUNTER_LABELS_1.get(name, "").split()]
            series = [name, labels, values, names, _BUCKETS_1 if len(values) > 1 else ()]
            query = "UPDATE state SET data = ? WHERE space = 'counter' AND key = ?"
            connection.execute(query, (msgpack.encode(series), key))


def _add_usage_sums(connection: sqlite3.Connection) -> None:
    """Version 2 kept four sums of use for each owner, and version 3 keeps eight."""
    rows = connection.execute("SELECT space, key, data FROM state WHERE space GLOB 'usage/*'").fetchall()
    for space, key, data in rows:
        *fields, use = msgpack.decode(data, type=list)
        query = "UPDATE state SET data = ? WHERE space = ? AND key = ?"
        connection.execute(query, (msgpack.encode([*fields, [*use, 0, 0, 0, 0]]), space, key))


def _respell_failure_index(connection: sqlite3.Connection) -> None:
    """For a long IN list, SQLite builds a table each time that a statement writes jobs."""
    _run(
        connection,
        """
        DROP INDEX jobs_by_failure;
        CREATE INDEX jobs_by_failure ON jobs (present_until) WHERE
            state = 'BOOT_FAIL' OR state = 'CANCELLED' OR state = 'DEADLINE' OR state = 'FAILED' OR
            state = 'NODE_FAIL' OR state = 'OUT_OF_MEMORY' OR state = 'PREEMPTED' OR state = 'TIMEOUT'
        """,
    )


def _to_version_3(connection: sqlite3.Connection) -> None:
    """Each change is a function of its own, which is called from here."""
    _add_retention_state(connection)
    _add_manager_ids(connection)
    _add_task_evidence(connection)
    _split_notification_rows(connection)
    _add_gpu_efficiency(connection)
    _add_sums(connection)
    _add_label_names(connection)
    _respell_failure_index(connection)
    _add_usage_sums(connection)


# Step N takes a store from version N to N + 1.
MIGRATIONS = (_to_version_1, _to_version_2, _to_version_3)


def migrate(connection: sqlite3.Connection, path: Path, version: int) -> None:
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            try:
                step(connection)
            except (DecodeError, UnicodeError) as error:
                raise damaged(path, f"a row cannot be read: {error}") from None
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {number}")
