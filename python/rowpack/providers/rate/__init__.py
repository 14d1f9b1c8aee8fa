"""When a request may go. Only `Gate` reads a clock; the rest are handed the time."""
