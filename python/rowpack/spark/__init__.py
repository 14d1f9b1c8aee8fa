"""Running a job, and reparsing replies, on a Spark DataFrame. Needs the extra `spark`.

`driver` checks and plans. Each `task` runs a `Worker`, and tasks meet only in a shared folder.
"""

from rowpack.spark.driver import run, usage
from rowpack.spark.reparsing import reparse

__all__ = ["reparse", "run", "usage"]
