"""The store: one SQLite file that holds every call, and what became of each row."""
