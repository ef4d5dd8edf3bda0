"""An explanation, as data. Its sentences hold users' text, so whoever shows them escapes them."""

from msgspec import Struct, field

from jobtail.model.job_use import CurrentUse, UsePoint
from jobtail.model.records import Job
from jobtail.words.use import use_lines


class TaskFailures(Struct):
    """The tasks of an array that ended badly in the same way."""

    cause: str | None
    state: str
    exit_code: str | None
    count: int
    tasks: str  # as sbatch --array takes them
    nodes: dict[str, str]  # the tasks on each node list, most first; without those that never started


class Running(Struct):
    """How a job is doing. Its owner's command may measure what the store lacks."""

    job: Job
    use: CurrentUse
    why_unknown: str
    sstat_includes_cache: bool
    history: list[UsePoint] = []  # evenly spaced, the oldest first
    said: list[str] = []  # the explanation's lines about its use


def end_of(job: Job) -> str:
    """Equal for the jobs that get the same advice from their records."""
    return f"{job.cause} {job.exit_code}"


class Explanation(Struct):
    lines: list[str]  # the first is the answer, and the rest are what is known about it
    advice: list[str] = field(default_factory=list)
    failures: list[TaskFailures] = field(default_factory=list)  # of an array, the largest first
    rerun: str | None = None  # for sbatch --array: the tasks that ended other than COMPLETED
    log_of: Job | None = None  # whose log is worth reading: the job, a failed task, or a failed dependency
    running: Running | None = None
    lacks_nodes: bool = False  # it would say more if the nodes were known
    # The other fields are for job_logs/, which reads the logs in the asker's own process.
    parts: list[Job] = field(default_factory=list)  # of an array or a run: some whose logs are worth reading
    failed_parts: int = 0  # how many there are in all that started and failed
    later_jobs: list[Job] = field(default_factory=list)  # those that may have written the same logs
    guesses: list[str] = field(default_factory=list)  # lines and advice to drop if a log names the cause
    guesses_by_end: dict[str, list[str]] = field(default_factory=dict)  # the same for `parts`, by end_of
    # Where the exit status has two readings, the line that settles it for each finding. "" is for any other.
    readings: dict[str, str] = field(default_factory=dict)
    has_memory_advice: bool = False  # with a figure, so a log's general advice is not needed

    @property
    def jobs_with_logs(self) -> list[Job]:
        return self.parts or ([self.log_of] if self.log_of else [])

    def say(self, *lines: str | None) -> None:
        self.lines.extend(filter(None, lines))

    def say_use(self) -> None:
        """Add the lines about the job's current use, replacing any that an earlier call added."""
        if running := self.running:
            at = self.lines.index(running.said[0]) if running.said else len(self.lines)
            lines = list(use_lines(running.job, running.use, running.why_unknown))
            self.lines[at : at + len(running.said)] = running.said = lines

    def advise(self, *advice: str | None) -> None:
        self.advice.extend(line for line in advice if line and line not in self.advice)

    def drop_guesses(self) -> None:
        self.lines[1:] = [line for line in self.lines[1:] if line not in self.guesses]
        self.advice = [line for line in self.advice if line not in self.guesses]

    def replace_advice(self, advice: str) -> None:
        """Use it when a specific fact makes the general advice wrong."""
        self.advice = [advice]
