"""Records to events. Pure: no I/O and no clock; time is an argument."""
