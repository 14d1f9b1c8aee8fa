"""The `rowpack` command."""
