"""What Work Queue, TaskVine and their catalog print."""
