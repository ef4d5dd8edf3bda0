"""A manager's logs for tests, line for line as TaskVine and Work Queue write them."""

from tests.support.slurm import T0

_NAMES = """workers_connected workers_joined workers_removed workers_released workers_idled_out workers_slow
tasks_waiting tasks_on_workers tasks_running tasks_dispatched tasks_done tasks_failed"""
COLUMNS = _NAMES.split()


class TransactionLog:
    """TaskVine's. Each line is a microsecond later than the last; `at` moves the clock."""

    def __init__(self, started=T0, pid=77):
        self.microseconds, self.pid, self._lines = round(started * 10**6), pid, []
        self.write(f"MANAGER {pid} START 0")

    def write(self, *lines):
        for line in lines:
            self.microseconds += 1
            self._lines.append(f"{self.microseconds} {self.pid} {line}\n")
        return self

    def take(self):
        """What has been written since the last call."""
        text, self._lines = "".join(self._lines), []
        return text

    def at(self, minute):
        self.microseconds = round((T0 + minute * 60) * 10**6)
        return self

    def connect(self, *workers):
        return self.write(*(f"WORKER {name} CONNECTION 192.0.2.{name[1:]}:4000" for name in workers))

    def submit(self, *tasks, category="fit"):
        return self.write(
            *(f'TASK {task} READY {category} FIRST_RESOURCES 1 {{"cores":[1,"cores"]}}' for task in tasks)
        )

    def send(self, task, worker="w1"):
        return self.write(f"TASK {task} RUNNING {worker}  FIRST_RESOURCES {{}}")

    def fetch(self, task, result="SUCCESS", code=0, limits=""):
        return self.write(f"TASK {task} RETRIEVED {result}  {code}  {{{limits}}} {{}}")

    def finish(self, task, result="SUCCESS", code=0, limits=""):
        return self.fetch(task, result, code, limits).write(f"TASK {task} DONE {result}  {code} ")

    def run(self, task, result="SUCCESS", code=0, limits="", worker="w1", category="fit"):
        return self.submit(task, category=category).send(task, worker).finish(task, result, code, limits)

    def end(self):
        return self.write(f"MANAGER {self.pid} END 0")


def performance_log(*rows, started=T0):
    """Each row is a minute and the figures that are not 0. TaskVine's first row comes as it starts."""
    lines = [
        f"# timestamp {' '.join(COLUMNS)}",
        f"{round(started * 10**6) + 70} {' '.join('0' * len(COLUMNS))}",
    ]
    for minute, figures in rows:
        lines.append(
            f"{round((T0 + minute * 60) * 10**6)} {' '.join(str(figures.get(c, 0)) for c in COLUMNS)}"
        )
    return "\n".join(lines) + "\n"
