"""What is asked of Slurm: one module for each query."""
