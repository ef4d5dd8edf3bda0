"""Errors that are the user's to mend. Their text is shown as it is, with no traceback."""


class JobtailError(Exception):
    """Says what is wrong and, where there is one, the mend."""


class ConfigError(JobtailError):
    """The configuration cannot be used."""


class StoreError(JobtailError):
    """The state folder cannot be used."""


class SourceError(JobtailError):
    """A file or a poll gave no usable information."""
