"""Running a job, and reparsing replies, on a Spark DataFrame. Needs the extra `spark`."""

from rowpack.engines.spark.driver import run, usage
from rowpack.engines.spark.reparsing import reparse

__all__ = ["reparse", "run", "usage"]
