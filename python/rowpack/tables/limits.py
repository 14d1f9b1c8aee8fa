"""The stated limits of reading and writing, and the sizes that keep memory bounded."""

MIB = 1 << 20

MAX_CELL = 16 * MIB  # characters in a CSV cell
MAX_LINE = 64 * MIB  # characters in a line of text, or in one JSON record
MAX_WORKBOOK = 1024 * MIB  # bytes of a workbook once unzipped
MAX_COLUMNS = 16_384
MAX_DEPTH = 200  # nesting of one JSON value

EXCEL_ROWS = 1_048_576  # the header is one of them
EXCEL_CELL = 32_767  # UTF-16 code units

BLOCK_BYTES = 2 * MIB  # of a text file, read at once: small enough to stay in the cache
BATCH_ROWS = 16_384
BATCH_BYTES = 8 * MIB
BATCH_CELLS = 500_000
