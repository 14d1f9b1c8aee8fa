"""Carrying a job's requests, and keeping what comes back. `execute` shows the whole way."""
