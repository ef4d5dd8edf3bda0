"""Records to events. Pure: no I/O and no clock; time is an argument.

These words are used throughout.

    record       what a source says of one job, node or manager at one time
    snapshot     the records that were taken together
    page         a snapshot of some jobs only, such as `scontrol show job 7`; it cannot show that a job left
    lister       whatever lists a queue: a live source, or one series of capture files
    entry        what the tracker keeps of one job, or of array tasks that share a record
    attempt      one run of a job; a requeue begins the next
    incarnation  the first submit time, which tells apart the jobs that have had one id
    phase        a passing state, such as COMPLETING, that hides the job's own
    space        the name under which a Table's rows are stored
    retired      of a row: no longer in memory, but still in the store
    horizon      the latest time of which retention has deleted something
"""
