"""A job fitted to a table: its template, its rows' keys, which rows to ask, and its columns."""
