"""Bounds on input, all above real use. docs/limits.md states each one."""

MIB = 2**20
CHUNK_BYTES = MIB // 2  # read at a time: larger saves a little CPU, and costs memory

LINE_BYTES = 4 * MIB
RECORD_BYTES = 4 * MIB
# A live record spells out an array's whole task list, and its owner must not be able to fail the poll.
LIVE_RECORD_BYTES = 32 * MIB
JSON_BYTES = 128 * MIB
JSON_DEPTH = 64
# A value takes up to 100 times its text in memory. Slurm's jobs and nodes are decoded one at a time.
JSON_VALUES = 10_000_000
JSON_VALUES_AT_ONCE = 3_000_000
QUEUE_REPLY_BYTES = 2048 * MIB
REPLY_BYTES = 64 * MIB
JOBS_PER_SNAPSHOT = 2_000_000
CLUSTERS_PER_CAPTURE = 64
NODES_PER_TABLE = 500_000  # counting a node once for each of its partitions
HIGHEST_ARRAY_TASK = 4_000_000  # Slurm's own ceiling on MaxArraySize
HOSTS_PER_JOB = 100_000
LARGEST_NUMBER = 2**61  # so that a sum of a few still fits the store's 64 bits
MANAGERS = 10_000
CATEGORIES_PER_MANAGER = 50
LABEL_CHARACTERS = 128
SERIES_PER_METRIC = 5_000
HTTP_CONNECTIONS = 4096  # each `wait` holds one
HTTP_CONNECTIONS_PER_USER = 256
HTTP_LINE_BYTES = 8190
EVENTS_PER_PAGE = 1_000
