"""One TaskVine run whose tasks fail in several ways. It runs in the lab, under CCTools' own Python."""

import os
import signal
import subprocess
import tempfile
import time

import ndcctools.taskvine as vine

assert os.environ["CATALOG_HOST"].startswith("127.0.0.1:"), "it would advertise to the public catalog"


def start_worker():
    scratch = tempfile.mkdtemp(dir=".")  # the worker deletes it
    options = f"--cores 2 --memory 500 --disk 500 --single-shot --transfer-port 19300:19399 -s {scratch}"
    command = [
        "vine_worker",
        *options.split(),
        "-C",
        os.environ["CATALOG_HOST"],
        "127.0.0.1",
        str(manager.port),
    ]
    return subprocess.Popen(command, start_new_session=True)


def task(command, category):
    made = vine.Task(command, cores=1)
    made.set_category(category)
    return made


def work_until(is_reached):
    deadline = time.monotonic() + 60
    while not is_reached():
        assert time.monotonic() < deadline
        manager.wait(1)


def logged(text):
    with open("vine-run-info/most-recent/vine-logs/transactions") as log:
        return text in log.read()


with vine.Manager(port=[19200, 19210], name="vine-demo") as manager:
    worker = start_worker()
    try:
        long_task = manager.submit(task("sleep 600", "long"))
        work_until(lambda: logged(f"TASK {long_task} RUNNING"))
        os.killpg(worker.pid, signal.SIGTERM)
        worker.wait()
        worker = start_worker()
        reads, writes = task("true", "reads"), task("true", "writes")
        reads.add_input(manager.declare_file("absent"), "absent")
        writes.add_output(manager.declare_file("never-written"), "never-written")
        raises = vine.PythonTask(lambda: 1 / 0)
        raises.set_category("raises")
        raises.set_cores(1)
        short = [
            raises,
            task("true", "fine"),
            task("exit 3", "two words"),
            task("kill -SEGV $$", "crash"),
            reads,
            writes,
        ]
        ids = [manager.submit(each) for each in short]
        work_until(lambda: all(logged(f"TASK {each} DONE") for each in ids))
        library = vine.LibraryTask("exit 5", library_name="broken")
        library.set_cores(1)
        manager.install_library(library)
        manager.submit(vine.FunctionCall("broken", "f", 1))
        work_until(lambda: logged("DONE LIBRARY_EXIT"))
    finally:
        os.killpg(worker.pid, signal.SIGTERM)
        worker.wait()
