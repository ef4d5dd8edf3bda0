"""Errors that are the user's to fix. Their text is shown as it is, with no traceback."""


class JobtailError(Exception):
    """Says what is wrong and, where there is one, the fix."""

    notices: tuple[str, ...] = ()  # of a question that failed: a daemon that is down may be why


class ConfigError(JobtailError):
    """The configuration cannot be used."""


class StoreError(JobtailError):
    """The state folder cannot be used."""


class SourceError(JobtailError):
    """A file or a poll gave no usable information."""


class RequestError(JobtailError, ValueError):
    """A question was asked wrongly: exit code 2 from a command, and status 400 from a route."""


class NotFoundError(JobtailError):
    """A question names something that is not known, or that the viewer may not see."""
