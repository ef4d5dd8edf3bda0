"""One module for each command. `hash_password.py` is `jobtail hash-password`, and defines `command`."""
