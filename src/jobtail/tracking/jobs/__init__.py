"""Follows the Slurm jobs of one cluster, and turns their records into events, attempts and metrics.

Slurm never says what happened. The queue (squeue, scontrol or a capture of them) shows each job as it is now,
and forgets it minutes after its end. Accounting (sacct) keeps a row for each attempt, but can be late or
absent. So the tracker keeps one entry for each job, a TrackedJob, and compares each new record with it.

A record passes one way, through four steps. `tracker` drives them for a queue, and `accounting` for rows.

1. Find the entry (`entries`). An id is not enough. The waiting tasks of an array share one record until each
   gets its own (`arrays`), and Slurm uses ids again, so the jobs of one id are told apart by their first
   submit time. That is an entry's incarnation.
2. Judge the record (`order`). It is newer than the entry, or older, or of another job. An older one is
   dropped. That is why a repeated dump, a second source or a restart gives no second event.
3. Move the entry on (`lifecycle`). What the record lacks is filled in (`merging`), each attempt that ended
   gets a row and a cause, and each change gets an event (`events`) and moves the counters
   (`metrics`).
4. Set its timers (`stalls`). Ends and stalls are shown to Prometheus's rules by `alerts`.

Most jobs do not change between two polls. `index` keeps a fingerprint of each job's last record, and a record
with a known fingerprint is never read. When a whole snapshot lacks a job that had not ended, the job is
missing, and accounting is asked about it. Only if accounting knows nothing has it vanished.

Four rules hold everywhere.

- There is no I/O and no clock. Time comes with the snapshot, so a replay gives the same events as a live run.
- Every change goes into the unit of work, and one transaction writes the entries with their events. After a
  crash, neither is there without the other.
- Lift an entry from the index before changing it, and place it afterwards. That keeps the totals true, and
  saves the entry.
- Hold no job across a commit. In a large queue a commit packs the entries into bytes, so an entry that was
  kept is a stale copy, and placing it would undo later changes. Keep its key, and look it up again.
"""
