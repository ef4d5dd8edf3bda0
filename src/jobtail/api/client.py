"""The one interface through which commands and pages get their answers."""

import time
from pathlib import Path
from typing import Protocol, Self

from jobtail.api.question import A, Request, ask
from jobtail.api.view import View
from jobtail.model.viewer import Viewer
from jobtail.store.reader import StoreReader


class Client(Protocol):
    def ask(self, request: Request[A]) -> A:
        """Raises RequestError, NotFoundError or StoreError."""


class StoreClient:
    """Answers from a store that this process may read."""

    def __init__(self, store: StoreReader, viewer: Viewer) -> None:
        self._store, self.viewer = store, viewer

    @classmethod
    def open(cls, state_dir: Path, viewer: Viewer) -> Self:
        return cls(StoreReader.open(state_dir), viewer)

    def close(self) -> None:
        self._store.close()

    def view(self) -> View:
        return View(self._store, self.viewer, int(time.time()))

    def ask(self, request: Request[A]) -> A:
        return ask(self.view(), request)
