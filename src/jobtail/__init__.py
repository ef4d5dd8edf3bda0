"""jobtail turns snapshots of HPC schedulers into state-change events and Prometheus metrics."""

__version__ = "0.2.0"
