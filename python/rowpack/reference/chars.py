"""The kinds of white space, and the patterns that several of the parsers share."""

import re

#: What trimming removes.
BLANKS = " \t\r\n"
#: What may pad a tag or its value.
SPACES = BLANKS + "\v\f"
SPACE = f"[{SPACES}]"
WIDE_SPACE = f"[{SPACES}\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000]"
CASELESS = re.ASCII | re.IGNORECASE

SWALLOWED_CLOSER = re.compile(f"<{WIDE_SPACE}*+/")
NUMERIC_STRING = re.compile(
    rf"{SPACE}*+([+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?){WIDE_SPACE}*+"
)
