"""Why a job ended, waits or is stalled, in plain words."""
