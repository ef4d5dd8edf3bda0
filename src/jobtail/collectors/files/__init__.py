"""Tailing captured files."""
