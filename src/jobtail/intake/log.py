"""The log that collectors write to."""

import sys
from typing import Any


class _Log:
    """The daemon's log. A command that runs collectors has none, and is spared loading structlog."""

    def __getattr__(self, level: str) -> Any:
        structlog = sys.modules.get("structlog")
        if structlog and structlog.is_configured():
            return getattr(structlog.get_logger(), level)
        return lambda *_, **__: None


log = _Log()
