"""Tables as Slurm's commands print them: a header gives the columns, and each row is cut to fit them."""
