"""The lines of a text file, whatever its compression and encoding."""

import codecs
import io
import json
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import IO, Any, AnyStr

from rowpack import limits
from rowpack.errors import InputError
from rowpack.storage import AnyPath, RemotePath, cause_of
from rowpack.tables.encodings import guess_encoding

#: Told of a line that cannot be read: its number and the reason.
OnDamage = Callable[[int, str], None]


def encoding_of(stream: IO[bytes]) -> str:
    """The encoding of any text file."""
    # The first accent may be a million lines down. Looking stops at about a gigabyte.
    return guess_encoding(islice(_whole_lines(stream, b"\n"), 256))


def decoded(data: bytes, encoding: str) -> str:
    """A whole small file. A `ValueError` names the line that is at fault."""
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not {encoding} text. Save it as UTF-8") from None


class TextFile:
    def __init__(
        self, path: AnyPath, label: str, compression: str | None, encoding: str | None
    ) -> None:
        self.path = path
        #: What messages call the file.
        self.label = label
        self._compression = compression
        self._given_encoding = encoding
        self._latest: IO[bytes] | None = None
        self._size = path.stat().st_size

    @cached_property
    def head(self) -> bytes:
        with self._bytes() as stream:
            return stream.read(4096)

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding:
            name = codecs.lookup(self._given_encoding).name
            return "utf-8-sig" if name == "utf-8" else name
        with self._bytes() as stream:
            return encoding_of(stream)

    @property
    def unicode_form(self) -> str:
        """UTF-8, 16 or 32, going by the byte-order mark or the zero bytes at the start."""
        return json.detect_encoding(self.head)

    def assume_unicode(self) -> None:
        """Make no guess, so that one damaged line cannot change how the others are read."""
        self._given_encoding = self._given_encoding or self.unicode_form

    def encoding_note(self) -> str | None:
        if self._given_encoding or self.encoding.startswith("utf"):
            return None
        return f"Read {self.label} as {self.encoding}. If letters look wrong, pass --encoding."

    def share_read(self) -> float:
        """How far the latest reading has got, from 0 to 1."""
        if self._latest is None or self._latest.closed:
            return 1.0
        return self._latest.tell() / max(self._size, 1)

    @contextmanager
    def open(self, newline: str | None = "") -> Iterator[IO[str]]:
        """The text, with line ends as they are, and undecodable bytes as lone surrogates."""
        encoding = self.encoding
        with self._bytes() as stream:
            text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=newline)
            try:
                yield text
            except UnicodeError as error:
                raise InputError(f"{self.label} {self.not_decodable()} ({error})") from None

    def lines(self) -> Generator[str, None, None]:
        """Every line, with its line end."""
        longest = limits.MAX_LINE
        with self.open() as text:
            for number, line in enumerate(iter(partial(text.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    raise self.error(number, too_long())
                yield line

    def blocks(self) -> Iterator[bytes]:
        """A few megabytes of whole lines at a time, as UTF-8 with LF or CRLF line ends.

        A line over the limit is cut just past it. Bytes that cannot be decoded stay invalid.
        """
        if self._is_utf8 and (b"\n" in self.head or b"\r" not in self.head):
            with self._bytes() as stream:
                yield from _whole_lines(stream, b"\n")
        else:
            with self.open(newline=None) as text:
                for block in _whole_lines(text, "\n"):
                    yield block.encode(errors="surrogatepass")

    def utf8(self) -> Iterator[bytes]:
        """A few megabytes at a time, cut anywhere, as UTF-8 with line ends as they are."""
        if self._is_utf8:
            with self._bytes() as stream:
                if self.encoding == "utf-8-sig" and self.head.startswith(codecs.BOM_UTF8):
                    stream.read(len(codecs.BOM_UTF8))
                yield from iter(partial(stream.read, limits.BLOCK_BYTES), b"")
        else:
            with self.open() as text:
                for block in iter(partial(text.read, limits.BLOCK_BYTES), ""):
                    yield block.encode(errors="surrogatepass")

    @property
    def _is_utf8(self) -> bool:
        return self.encoding in ("utf-8", "utf-8-sig")

    def error(self, line: int, reason: str) -> InputError:
        return InputError(f"Line {line} of {self.label} {reason}")

    def not_decodable(self) -> str:
        name = self.encoding.removesuffix("-sig")
        if self._line_in_utf8:
            return (
                f"is not valid {name}, though line {self._line_in_utf8} is. Save all the lines in "
                "one encoding. If they have one already, name it with --encoding."
            )
        return f"is not valid {name}. If the file has another encoding, name it with --encoding."

    @cached_property
    def _line_in_utf8(self) -> int | None:
        """The first that shows it."""
        if self._given_encoding or not self._is_utf8:
            return None
        lines = enumerate(self.lines(), 1)
        return next((n for n, line in lines if not line.isascii() and is_decoded(line)), None)

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                self._latest = file
                if self._compression is None:
                    yield file
                else:
                    import pyarrow as pa

                    with pa.CompressedInputStream(file, self._compression) as stream:
                        yield io.BufferedReader(stream, limits.MIB)
        except OSError as error:
            is_plain = error.strerror or isinstance(self.path, RemotePath)
            damaged = f"it is damaged or cut short ({error})"
            cause = cause_of(error, self.path) if is_plain else damaged
            raise InputError(f"Cannot read {self.label}: {cause}.") from None


def too_long() -> str:
    return f"is longer than the limit of {limits.MAX_LINE:,} characters."


def _whole_lines(stream: IO[AnyStr], newline: AnyStr) -> Iterator[AnyStr]:
    while block := stream.read(_next_block_size(stream)):
        end = block[:0] if block.endswith(newline) else stream.readline(limits.MAX_LINE + 1)
        yield block + end
        while end and not end.endswith(newline):
            end = stream.readline(limits.MIB)


def _next_block_size(stream: IO[Any]) -> int:
    """Up to the end of a line, in a local file. The block then needs no second copy."""
    if not isinstance(getattr(stream, "raw", None), io.FileIO) or not stream.seekable():
        return limits.BLOCK_BYTES
    start = stream.tell()
    stream.seek(start + limits.BLOCK_BYTES)
    rest = len(stream.readline(limits.MIB))
    stream.seek(start)
    return limits.BLOCK_BYTES + rest


def is_decoded(text: str) -> bool:
    """Whether every byte of the text was valid in the file's encoding."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
