"""Everything that jobtail asks of a scheduler or reads from a file, and the scheduler that paces it."""
