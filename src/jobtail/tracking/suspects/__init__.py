"""Finds the nodes that look healthy, and fail the jobs that are sent to them."""
