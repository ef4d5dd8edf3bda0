"""Keeps a second daemon out of a state folder, on this host or on another.

The daemon locks a file in the folder. On a local disk it also locks the folder itself, which nobody can
remove without removing the store.

Some network file systems grant a lock on every host: Lustre with `localflock`, NFS with `nolock`. So the
holder also writes its host and pid into the file, and touches it every few seconds. A daemon that finds
another's name there watches for that heartbeat, and takes over only if none comes. This compares no clocks.

While the holder cannot write to the store, the file's second line says why. It fits in the block that the
first line has taken, so it can be written to a full disk.
"""

import fcntl
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from jobtail.model.errors import StoreError
from jobtail.store.schema import FILE_NAME, LOCK_NAME, full_disk

_READER_SECONDS = 0.1  # far longer than `is_locked` holds a lock
_HEARTBEAT_SECONDS = 2.0
_MISSED_HEARTBEATS = 7
_CLOCK_SKEW_SECONDS = 60  # what `is_locked` allows between this host and the file server
_ERROR_BYTES = 2000
_RACE_SECONDS = 0.5  # for another host's write to arrive, if both found the store free


class _Holder(Struct, frozen=True):
    host: str
    pid: int
    boot_id: str  # hosts that share a name differ in this

    @classmethod
    def this_process(cls) -> "_Holder":
        boot_id = ""
        with suppress(OSError):
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return cls(socket.gethostname(), os.getpid(), boot_id)

    def may_be_running(self) -> bool:
        own = self.this_process()
        if (self.host, self.boot_id) != (own.host, own.boot_id):
            return True
        try:
            os.kill(self.pid, 0)
        except (OSError, OverflowError) as error:
            return isinstance(error, PermissionError)
        return self.pid != own.pid


class StoreLock:
    def __init__(self, state_dir: Path, is_local: bool) -> None:
        """Lock the folder, and create the store's file so that it and SQLite's own are private."""
        self._state_dir, self._path = state_dir, state_dir / LOCK_NAME
        self._holder, self._locks = _Holder.this_process(), ExitStack()
        store = state_dir / FILE_NAME
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if is_local:
                self._lock(state_dir, os.O_RDONLY)
            descriptor = self._lock(self._path, os.O_RDWR | os.O_CREAT)
            if has_heartbeat(state_dir):
                raise BlockingIOError
            self._sign(descriptor)
            if not is_local:
                time.sleep(_RACE_SECONDS)
            if self._other_holder():
                raise BlockingIOError
            if not store.exists():
                store.touch(0o600)
            self._file = store.stat()
        except BaseException as error:
            self.release()
            if isinstance(error, OSError):
                raise self._refusal(error) from None
            raise
        released = threading.Event()
        self._locks.callback(released.set)
        threading.Thread(target=self._beat, args=(released,), name="heartbeat", daemon=True).start()

    def _refusal(self, error: OSError) -> StoreError:
        if isinstance(error, BlockingIOError):
            return StoreError(
                f"another jobtail is using {self._state_dir}{_describe(_read(self._path)[0])}. "
                "Stop it, or use another state folder."
            )
        return full_disk(self._state_dir, error) or StoreError(
            f"cannot use {self._state_dir} for state: {error.strerror}. Set state_dir or --state-dir."
        )

    def _lock(self, path: Path, flags: int) -> int:
        descriptor = os.open(path, flags, 0o600)
        with ExitStack() as undo:
            undo.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_READER_SECONDS)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._locks.push(undo.pop_all())
        return descriptor

    def _sign(self, descriptor: int) -> None:
        self._locks.callback(self._unsign, descriptor)
        self._descriptor = descriptor
        self._write("")

    def _write(self, write_error: str) -> None:
        text = json.encode(self._holder) + b"\n" + write_error.encode(errors="replace")[:_ERROR_BYTES]
        os.ftruncate(self._descriptor, os.pwrite(self._descriptor, text, 0))
        os.fsync(self._descriptor)
        self._write_error = write_error

    def set_write_error(self, error: str) -> None:
        """Tell readers why nothing can be committed. Empty once a commit has worked."""
        if error != self._write_error and not self._other_holder():
            with suppress(OSError):  # readers then see only that the sources are late
                self._write(error)

    def _unsign(self, descriptor: int) -> None:
        if not self._other_holder():
            with suppress(OSError):
                os.ftruncate(descriptor, 0)

    def _other_holder(self) -> _Holder | None:
        holder, _ = _read(self._path)
        return None if holder == self._holder else holder

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            if _read(self._path)[0] == self._holder:
                with suppress(OSError):
                    os.utime(self._path)

    def renew(self) -> bool:
        """Put the lock file back if it has been removed. Is the lock still this process's?"""
        if not os.path.exists(self._path):
            with suppress(OSError):
                self._sign(self._lock(self._path, os.O_RDWR | os.O_CREAT))
        return not self._other_holder()

    def describe_holder(self) -> str:
        return _describe(self._other_holder())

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


def _read(path: Path) -> tuple[_Holder | None, float]:
    """Who a lock file names, and its last heartbeat. It is opened, as NFS may answer stat() from a cache."""
    try:
        with open(path, "rb") as file:
            return json.decode(file.readline(), type=_Holder), os.fstat(file.fileno()).st_mtime
    except (OSError, DecodeError, UnicodeError):
        return None, 0


def _describe(holder: _Holder | None) -> str:
    return f" (pid {holder.pid} on {holder.host})" if holder else ""


def has_heartbeat(state_dir: Path) -> bool:
    """Does the daemon that the lock file names still run? This takes up to 14 s after a crash elsewhere."""
    first = holder, _ = _read(state_dir / LOCK_NAME)
    if holder is None or not holder.may_be_running():
        return False
    for _ in range(4 * _MISSED_HEARTBEATS):
        time.sleep(_HEARTBEAT_SECONDS / 4)
        if (latest := _read(state_dir / LOCK_NAME)) != first:
            return latest[0] is not None
    return False


def write_error(state_dir: Path) -> str | None:
    """Why the daemon cannot write to the store, if it cannot."""
    try:
        return (state_dir / LOCK_NAME).read_text("utf-8", "replace").partition("\n")[2] or None
    except OSError:
        return None


def is_locked(state_dir: Path) -> bool:
    """Answers at once, so a daemon that has crashed on another host counts for a minute more."""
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
    holder, touched_at = _read(state_dir / LOCK_NAME)
    return holder is not None and holder.may_be_running() and time.time() - touched_at < _CLOCK_SKEW_SECONDS
