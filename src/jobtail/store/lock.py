"""Keeps a second daemon out of a state folder.

The daemon locks a file in the folder, which works on network file systems too. On a local disk it also
locks the folder itself, which nobody can remove without removing the store.
"""

import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from jobtail.model.errors import StoreError
from jobtail.store.schema import FILE_NAME, LOCK_NAME

_READER_SECONDS = 0.1  # far longer than `is_locked` holds a lock


class StoreLock:
    def __init__(self, state_dir: Path, is_local: bool) -> None:
        """Lock the folder, and create the store's file so that it and SQLite's own are private."""
        self._state_dir, self._locks = state_dir, ExitStack()
        path = state_dir / FILE_NAME
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if is_local:
                self._lock(state_dir, os.O_RDONLY)
            self._lock(state_dir / LOCK_NAME, os.O_RDWR | os.O_CREAT)
            if not path.exists():
                path.touch(0o600)
            self._file = path.stat()
        except OSError as error:
            self.release()
            if isinstance(error, BlockingIOError):
                raise StoreError(
                    f"another jobtail is using {state_dir}. Stop it, or use another state folder."
                ) from None
            raise StoreError(
                f"cannot use {state_dir} for state: {error.strerror}. Set state_dir or --state-dir."
            ) from None

    def _lock(self, path: Path, flags: int) -> None:
        descriptor = os.open(path, flags, 0o600)
        with ExitStack() as undo:
            undo.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_READER_SECONDS)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._locks.push(undo.pop_all())

    def renew(self) -> None:
        """Put the lock file back if it has been removed."""
        if not os.path.exists(self._state_dir / LOCK_NAME):
            with suppress(OSError):
                self._lock(self._state_dir / LOCK_NAME, os.O_RDWR | os.O_CREAT)

    def why_lost(self) -> str | None:
        """What has become of the store's file, if it is no longer the one that was opened."""
        path = self._state_dir / FILE_NAME
        try:
            if os.path.samestat(path.stat(), self._file):
                return None
        except (FileNotFoundError, NotADirectoryError):
            return f"{path} has been deleted or moved. Move it back, or restart jobtail."
        except OSError as error:
            return f"cannot reach {path}: {error.strerror}."
        return f"{path} has been replaced by another file. Restart jobtail."

    def release(self) -> None:
        self._locks.close()


def is_locked(state_dir: Path) -> bool:
    for path in (state_dir / LOCK_NAME, state_dir):
        with ExitStack() as undo:
            try:
                descriptor = os.open(path, os.O_RDONLY)
                undo.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except OSError:
                continue
    return False
