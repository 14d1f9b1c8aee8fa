"""The stated limits, the sizes that keep memory bounded, and the pauses and deadlines of a run.

Read each as `limits.NAME` where it is used, so that a test can set it.
"""

MIB = 1 << 20

MAX_CELL = 16 * MIB  # characters in a CSV cell
MAX_LINE = 64 * MIB  # characters in a line of text, or in one JSON record
MAX_WORKBOOK = 1024 * MIB  # bytes of a workbook once unzipped
MAX_COLUMNS = 16_384
MAX_DEPTH = 200  # nesting of one JSON value

EXCEL_ROWS = 1_048_576  # the header is one of them
EXCEL_CELL = 32_767  # UTF-16 code units

BLOCK_BYTES = 4 * MIB  # of a text file, read at once
WORKER_BYTES = 3 * MIB // 2  # of a file of replies, taken by one thread at once
BATCH_ROWS = 16_384
BATCH_BYTES = 8 * MIB
BATCH_CELLS = 500_000

#: The most rows in a chunk, and the most bytes.
CHUNK_ROWS = 20_000
CHUNK_BYTES = 16 * MIB
#: The most rows that a student chooses its lessons from, and the most bytes.
POOL_ROWS = 100_000
POOL_BYTES = 128 * MIB
#: A store indexes its newest verdicts once it has this many.
UNINDEXED_ROWS = 250_000
#: The runs that a notebook's kernel remembers, and the memory for each. The rest is on disk.
KEPT_RUNS = 100
KEPT_CACHE_BYTES = 2 * MIB

#: In a shared folder: the seconds between saves of a task's replies, and between its signs of
#: life, and how long a task may give none before it counts as killed.
SAVE_SECONDS = 2.0
HEARTBEAT_SECONDS = 4.0
SILENCE_SECONDS = 16.0
#: The pause between looks at what another task is doing.
LOOK_SECONDS = 0.25

#: Seconds between lines of progress in a log.
LOG_SECONDS = 10.0

#: The first pause between polls of a batch, and before a failed call to a batch API is repeated.
FIRST_PAUSE = 0.5
#: How long a new batch may take to appear in the provider's list. No provider states it.
LISTING_SECONDS = 15.0
#: How long a batch that has succeeded may go without results.
STALL_SECONDS = 120.0
#: How long a provider that did answer may then be out of reach, as from a laptop on a train.
OUTAGE_SECONDS = 1800.0
#: How long to wait for cancelled batches to end, unless asked to wait for good.
CANCEL_SECONDS = 10.0
#: The bytes in each piece of an upload to Gemini.
UPLOAD_PIECE_BYTES = 32 * MIB
