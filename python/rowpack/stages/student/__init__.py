"""A student: a linear model that learns from the job's own answers, and takes the easy rows."""

from rowpack.stages.student.stage import Student

__all__ = ["Student"]
