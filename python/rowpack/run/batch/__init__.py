"""Asking through a provider's batch API, in waves.

    rows -> transport -> packs that wait -> sending -> batches that are out -> collecting -> calls
                               ^                                                   |
                               +---------------- packs to ask again ---------------+

The store's queue holds all that is unfinished, so any process can go on from where another stopped.
"""
