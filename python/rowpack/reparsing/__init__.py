"""Files of stored replies, and their requests, to tables."""

from rowpack.reparsing.files import FileReparser, ReparseSettings, reparse_files

__all__ = ["FileReparser", "ReparseSettings", "reparse_files"]
