"""A real S3 server on loopback: SeaweedFS."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

from pyarrow import fs

KEY, SECRET = "rowpack-tests", "secret-of-the-test-bucket-71c4"
_PARTS = ("master", "volume", "filer", "s3")


class Bucket:
    """A folder of its own in the server's bucket."""

    def __init__(self, port, folder):
        self.query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        self.root = f"tests/{folder}"
        self.files = fs.FileSystem.from_uri(self.address())[0]

    def address(self, name="", secret=SECRET):
        """With a `secret` of None, the key has to come from the environment."""
        login = f"{KEY}:{secret}@" if secret else ""
        return f"s3://{login}{self.root}/{name}{self.query}"

    def write(self, name, data):
        with self.files.open_output_stream(f"{self.root}/{name}", compression=None) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def read(self, name):
        with self.files.open_input_file(f"{self.root}/{name}") as file:
            return file.read()

    def names(self):
        found = self.files.get_file_info(fs.FileSelector(self.root, True, recursive=True))
        return sorted(each.path.removeprefix(f"{self.root}/") for each in found if each.is_file)


@contextmanager
def serving(program, folder):
    """Yields the port."""
    ports = _free_ports([f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")])
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": KEY, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [program, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=users.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=64", "-volume.minFreeSpace=0", "-master.electionTimeout=1s"]
    log = folder / "server.log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out, cwd=folder) as it:
        try:
            _wait_until_ready(it, ports["s3.port"], log)
            yield ports["s3.port"]
        finally:
            it.kill()


def _free_ports(names):
    with ExitStack() as sockets:
        bound = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, bound, strict=True)}


def _wait_until_ready(server, port, log):
    bucket = Bucket(port, "ready")
    admin = fs.FileSystem.from_uri(f"{bucket.address()}&allow_bucket_creation=true")[0]
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            admin.create_dir("tests")
            for name in "abc":  # one of the first writes waits while the server makes its volumes
                bucket.write(name, "ready")
            return
        time.sleep(0.2)
    raise AssertionError(f"SeaweedFS did not start:\n{log.read_text(errors='replace')[-2000:]}")
