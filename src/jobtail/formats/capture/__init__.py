"""Captured files: any mix of the formats, among prompts, banners and other output."""

from jobtail.formats.capture.context import Bookmark
from jobtail.formats.capture.reader import CaptureReader

__all__ = ["Bookmark", "CaptureReader"]
