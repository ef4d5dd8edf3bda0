from jobtail.cli import main

# The packages start it this way, and shell completion goes by this name.
main(prog_name="jobtail")
