"""Captured files: any mix of the formats, among prompts, banners and other output."""

from jobtail.formats.capture.reader import CaptureReader
from jobtail.formats.capture.snapshot import Bookmark

__all__ = ["Bookmark", "CaptureReader"]
