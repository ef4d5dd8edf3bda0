"""Bytes to records. Pure: no I/O and no clock."""
