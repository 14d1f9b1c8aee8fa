"""Asking through a provider's batch API, in waves that the store drives.

    table -> planning -> packs that wait -> sending -> batches that are out -> settling -> calls
                               ^                                                  |
                               +---------------- packs to ask again --------------+

The book holds all that is unfinished, so any process can go on from where another stopped.
"""

from rowpack.running.batch.cancelling import Cancellation, cancel
from rowpack.running.batch.notices import describe, refuse_if_pending
from rowpack.running.batch.place import discard_if_unnamed, store_path
from rowpack.running.batch.waves import ask_in_batches

__all__ = [
    "Cancellation",
    "ask_in_batches",
    "cancel",
    "describe",
    "discard_if_unnamed",
    "refuse_if_pending",
    "store_path",
]
