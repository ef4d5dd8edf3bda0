"""Slurm jobs: lifecycles, arrays, stalls and what the queue holds now."""
