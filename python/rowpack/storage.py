"""Files at an address of `pyarrow.fs`, such as `s3://bucket/key`, wherever a path will do."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from rowpack import limits
from rowpack.errors import ArgumentError, InputError

# A secret may hold a slash or an @. A colon after an HDFS host starts its port.
_ADDRESS = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?P<login>(?<!hdfs://)[^/@:]*:[^@]*@(?:[^/@?]*@)*)?"
    r"(?P<location>[^?]*)(?P<query>.*)",
    re.IGNORECASE | re.DOTALL,
)
_HADOOP_SCHEMES = {"s3a": "s3", "s3n": "s3"}
# Without it, S3 bills even an empty file as an upload in parts, which is three requests.
_ONE_REQUEST = "allow_delayed_open"
_LONE_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")


class FileStat(NamedTuple):
    st_size: int
    st_mtime: float


@dataclass(frozen=True)
class RemotePath:
    """Has the methods of `Path` that rowpack uses. As text, it shows no key."""

    label: str
    filesystem: Any = field(compare=False, repr=False)
    path: str = field(compare=False, repr=False)
    #: What a listing said of it, which saves a request.
    _listed: Any = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(f"{self.label}/{_spelled(name)}", self.filesystem, f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        label, path = (each.rpartition("/")[0] for each in (self.label, self.path))
        return RemotePath(label, self.filesystem, path)

    def resolve(self) -> "RemotePath":
        return self

    absolute = resolve

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return bool(self._info().type.name == "Directory")

    def exists(self) -> bool:
        return bool(self._info().type.name != "NotFound")

    def stat(self) -> FileStat:
        info = self._info()
        return FileStat(info.size or 0, (info.mtime_ns or 0) / 1e9)

    def iterdir(self, recursive: bool = False) -> Iterator["RemotePath"]:
        """Google's storage lists no folder that lacks a marker, so its files have to show them."""
        from pyarrow.fs import FileInfo, FileSelector, FileType

        is_deep = recursive or self.filesystem.type_name.endswith("gcs")
        selector = FileSelector(self.path, allow_not_found=True, recursive=is_deep)
        found = {info.path: info for info in self.filesystem.get_file_info(selector)}
        for path in list(found):
            while len(path := path.rpartition("/")[0]) > len(self.path) and path not in found:
                found[path] = FileInfo(path, FileType.Directory)
        for path, info in found.items():
            if recursive or path.rpartition("/")[0] == self.path:
                label = self.label + _spelled(path.removeprefix(self.path))
                yield RemotePath(label, self.filesystem, path, info)

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, _, rest = pattern.partition("/")
        if pattern == "**":
            yield self
        elif first == "**":
            for each in self.iterdir(recursive=True):
                if _matches(each.path.removeprefix(f"{self.path}/").split("/"), pattern.split("/")):
                    yield each
        else:
            for each in self.iterdir():
                if _matches([each.name], [first]):
                    yield from each.glob(rest) if rest and each.is_dir() else [each] * (not rest)

    def open(self, mode: str) -> IO[bytes]:
        assert mode == "rb"
        return io.BufferedReader(self.filesystem.open_input_file(self.path), limits.MIB)

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return bytes(file.read())

    def write_bytes(self, data: bytes) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as file:
            file.write(data)

    def rename(self, target: Any) -> None:
        self.filesystem.move(self.path, target.path)

    def _info(self) -> Any:
        return self.filesystem.get_file_info(self.path) if self._listed is None else self._listed


AnyPath: TypeAlias = Path | RemotePath
#: A local file's name as the user spelled it, or a remote file.
FileName: TypeAlias = str | RemotePath


def is_address(name: object) -> bool:
    return isinstance(name, str) and bool(_ADDRESS.match(name))


def label_of(name: Any) -> str:
    """A file's name for a message. An address may have a key in its login or its query."""
    text = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if not isinstance(name, str) or not (parts := _ADDRESS.match(name)):
        return text
    return f"{parts['scheme']}://{_spelled(unquote(parts['location'])).rstrip('/')}"


def file_name(name: "os.PathLike[str] | FileName") -> FileName:
    if isinstance(name, RemotePath):
        return name
    if not isinstance(name, str) or not (parts := _ADDRESS.match(name)):
        return os.path.expanduser(name)
    import pyarrow as pa
    from pyarrow.fs import FileSystem, LocalFileSystem

    scheme = _HADOOP_SCHEMES.get(parts["scheme"].lower(), parts["scheme"].lower())
    login = parts["login"] and _escaped(parts["login"][:-1], ":") + "@"
    query = parts["query"]
    if scheme == "s3" and _ONE_REQUEST not in query:
        query += f"{'&' if query else '?'}{_ONE_REQUEST}=true"
    address = f"{scheme}://{login or ''}{_escaped(parts['location'], ':@/')}{query}"
    try:
        filesystem, path = FileSystem.from_uri(address)
    except (OSError, pa.ArrowException, ImportError) as error:
        cause = str(error).replace(address, label_of(name)).rstrip(".")
        cure = "An address starts s3://, gs://, abfs:// or hdfs://"
        if scheme.startswith("http"):
            cure = "Download it first"
        elif "query parameter" in cause:
            cure = "In an address, ? starts the storage's options. For a pattern, use *"
        raise InputError(f"Cannot open {label_of(name)}: {cause}. {cure}.") from None
    if isinstance(filesystem, LocalFileSystem):
        return str(path)
    return RemotePath(label_of(name), filesystem, path.rstrip("/"))


def as_path(name: "os.PathLike[str] | FileName") -> AnyPath:
    return Path(found) if isinstance(found := file_name(name), str) else found


def real_name(name: "os.PathLike[str] | FileName") -> str:
    """The same for any two names of one file."""
    return os.path.realpath(found) if isinstance(found := file_name(name), str) else str(found)


def local_path(name: str | os.PathLike[str], what: str) -> Path:
    """For a file that cannot be remote. A `Path` has lost one of an address's two slashes."""
    path = Path(name).expanduser()
    first = path.parts[0] if len(path.parts) > 1 else ""
    if len(first) > 2 and first.endswith(":") and not os.path.isdir(first):
        raise ArgumentError(f"{what} cannot be at {first}//. Name a file on this machine.")
    return path


def cause_of(error: BaseException, path: object) -> str:
    """Why a file could not be used, with no last full stop. Clouds seldom say what to do."""
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    is_remote = isinstance(path, RemotePath) and not getattr(error, "strerror", None)
    return cause + ". Check the address, and the credentials for it" * is_remote


def entries(folder: AnyPath) -> list[AnyPath]:
    """What a folder holds. On object storage, an empty one does not exist."""
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def write_once(path: AnyPath, data: bytes = b"") -> None:
    """Make a new file with no append, rename or lock. A local reader may see just its start."""
    if isinstance(path, RemotePath):
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        if data:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


class Upload:
    """An `AtomicFile` for a remote target. Closing a remote stream would publish half a file."""

    def __init__(self, target: RemotePath) -> None:
        self.target = target
        self._folder = tempfile.TemporaryDirectory(prefix="rowpack-", ignore_cleanup_errors=True)
        self.path = Path(self._folder.name, "output")
        self.stream: IO[bytes] = self.path.open("wb")

    @staticmethod
    def check(target: RemotePath) -> None:
        """Raises `OSError` if nothing can be written there."""
        trial = target.parent / f".rowpack-trial-{os.urandom(4).hex()}"
        trial.write_bytes(b"")
        with suppress(OSError):  # writing does not need the right to delete
            trial.filesystem.delete_file(trial.path)

    def commit(self) -> None:
        from pyarrow.fs import copy_files

        self.stream.close()
        target = self.target
        copy_files(self.path, target.path, destination_filesystem=target.filesystem)
        self.discard()

    def discard(self) -> None:
        with suppress(OSError):
            self.stream.close()
        self._folder.cleanup()


def _matches(names: list[str], pattern: list[str]) -> bool:
    """As in a shell, `**` is any number of folders, and no wildcard stands for a first dot."""
    if not (names and pattern):
        return not names and pattern in ([], ["**"])
    is_visible = not names[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (is_visible and _matches(names[1:], pattern))
    return is_visible and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _escaped(text: str, safe: str) -> str:
    """People write names as they are, and programs escape them. Both come out escaped."""
    return quote(_LONE_PERCENT.sub("%25", text), safe=f"%{safe}")


def _spelled(name: str) -> str:
    """As it is, but for what an address would read as something else."""
    return name.replace("%", "%25").replace("?", "%3F")
