"""When a request may go: the user's limits, the provider's stated ones, and learned ones.

Only `gate` reads a clock or waits. The rest are handed the time, so they can be simulated.
"""
