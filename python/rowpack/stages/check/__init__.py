"""Checking packs against lone answers, so that a size must earn its place."""

from rowpack.stages.check.stage import Check

__all__ = ["Check"]
