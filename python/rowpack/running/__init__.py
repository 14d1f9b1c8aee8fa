"""Carrying a job's requests, and keeping what comes back. `run.run_plan` shows the whole way."""
