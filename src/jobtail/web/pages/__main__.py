"""The program of a page process: it reads questions, and answers each from the store."""

import signal
import sys
from pathlib import Path

from msgspec import msgpack

from jobtail.web.pages.answering import answer
from jobtail.web.pages.kept import KeptResults
from jobtail.web.pages.questions import LENGTH, Question, framed


def main(state_dir: Path) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # with the daemon gone, there is nobody to tell
    kept = KeptResults(state_dir)
    while header := sys.stdin.buffer.read(LENGTH.size):
        question = msgpack.decode(sys.stdin.buffer.read(*LENGTH.unpack(header)), type=Question)
        sys.stdout.buffer.write(framed(answer(question, state_dir, kept)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
