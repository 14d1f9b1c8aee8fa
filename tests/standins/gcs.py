"""A file system that lists as Arrow's does on Google's storage, and keeps its objects in memory.

A listing holds no folder, since nothing here writes a folder's marker. Asked for by name, a folder
exists if any object is under it.
"""

import io
import time
from types import SimpleNamespace
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs


class Bucket:
    """Has the methods of `s3.Bucket`. Every `gs://` address leads here, in this process."""

    root = "tests/folder"

    def __init__(self, monkeypatch):
        self._objects = _Objects()
        files, real = fs.PyFileSystem(self._objects), fs.FileSystem

        def from_uri(address):
            is_ours = address.startswith("gs://")
            return (files, unquote(address[5:])) if is_ours else real.from_uri(address)

        class Routing(type):
            def __instancecheck__(cls, value):
                return isinstance(value, real)

        monkeypatch.setattr(fs, "FileSystem", Routing("FileSystem", (), {"from_uri": from_uri}))

    @property
    def listings(self):
        return self._objects.listings

    def address(self, name=""):
        return f"gs://{self.root}/{name}"

    def write(self, name, data):
        self._objects.put(f"{self.root}/{name}", data.encode() if isinstance(data, str) else data)

    def read(self, name):
        return self._objects.held[f"{self.root}/{name}"].data

    def names(self):
        return sorted(path.removeprefix(f"{self.root}/") for path in self._objects.held)


class _Objects(fs.FileSystemHandler):
    def __init__(self):
        self.held, self.listings = {}, 0

    def put(self, path, data):
        self.held[path] = SimpleNamespace(data=data, made=time.time_ns())

    def get_type_name(self):
        return "gcs"

    def normalize_path(self, path):
        return path

    def get_file_info(self, paths):
        return list(map(self._info, paths))

    def get_file_info_selector(self, selector):
        self.listings += 1
        base = selector.base_dir
        paths = [p for p in self._under(base) if selector.recursive or p.rpartition("/")[0] == base]
        return self.get_file_info(paths)

    def open_input_file(self, path):
        if path not in self.held:
            raise FileNotFoundError(path)
        return pa.BufferReader(self.held[path].data)

    open_input_stream = open_input_file

    def open_output_stream(self, path, metadata):
        objects = self

        class Upload(io.BytesIO):
            def close(self):
                if not self.closed:
                    objects.put(path, self.getvalue())
                super().close()

        return pa.PythonFile(Upload(), mode="w")

    def delete_file(self, path):
        del self.held[path]

    def move(self, source, target):
        self.held[target] = self.held.pop(source)

    def _unused(self, *_, **__):
        raise NotImplementedError

    copy_file = create_dir = delete_dir = delete_dir_contents = _unused
    delete_root_dir_contents = open_append_stream = _unused

    def _under(self, folder):
        return sorted(path for path in list(self.held) if path.startswith(f"{folder}/"))

    def _info(self, path):
        if found := self.held.get(path):
            return fs.FileInfo(path, fs.FileType.File, size=len(found.data), mtime_ns=found.made)
        return fs.FileInfo(
            path, fs.FileType.Directory if self._under(path) else fs.FileType.NotFound
        )
