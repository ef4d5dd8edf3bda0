"""Writes samples as the text that Prometheus scrapes."""
