"""TaskVine's folders: vine-run-info/RUN/vine-logs/ holds a run's logs."""

import os

_LOG_FOLDER = "vine-logs"
# Its other files are of no use, and `debug` can be gigabytes.
_LOGS = ("performance", "transactions")


def files_of(folder: str) -> list[str]:
    """What to read in a folder: its entries, and the logs of each run in it, which may not exist yet."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    if os.path.basename(os.path.normpath(folder)) == _LOG_FOLDER:
        return [os.path.join(folder, name) for name in _LOGS]
    # `most-recent` is a link to one of the runs.
    runs = [folder, *sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))]
    log_folders = [path for run in runs if os.path.isdir(path := os.path.join(run, _LOG_FOLDER))]
    logs = [os.path.join(path, name) for path in log_folders for name in _LOGS]
    return [entry.path for entry in entries] + logs
