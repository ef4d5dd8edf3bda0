from jobtail.config.types import suggest

__all__ = ["suggest"]
