"""Carrying a job's requests, and keeping what comes back. `runner` is the one way in."""
