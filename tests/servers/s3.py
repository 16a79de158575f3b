"""A real S3 server on loopback: MinIO where it is on PATH, else moto's."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

import fsspec

from tests.required import IN_CI

KEY, SECRET = "trajfeed-test", "trajfeed-test-secret"


@dataclass
class Bucket:
    url: str
    options: dict

    @property
    def endpoint(self):
        return self.options["endpoint_url"]

    @property
    def fs(self):
        return fsspec.filesystem("s3", use_listings_cache=False, **self.options)

    @property
    def flags(self):
        return [f"--storage-option={key}={value}" for key, value in self.options.items()]

    def open_to_all(self):
        """Let anyone read its objects."""
        name = self.url.removeprefix("s3://")
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        rules = [{**rule, "Resource": f"arn:aws:s3:::{name}/*"}]
        policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
        self.fs.call_s3("put_bucket_policy", Bucket=name, Policy=policy)

    def through(self, endpoint):
        """The options that reach this bucket through a proxy."""
        return {**self.options, "endpoint_url": endpoint}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def s3_server(folder):
    """Yields the server's endpoint URL."""
    port = free_port()
    if minio := shutil.which("minio"):
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}"]
        command += ["--certs-dir", f"{folder}/certs", f"{folder}/data"]
    else:
        assert not IN_CI, "CI tests against MinIO, which is not on PATH"
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    settings |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | settings, **quiet) as server:
        try:
            endpoint = f"http://127.0.0.1:{port}"
            _wait_until_ready(server, endpoint)
            yield endpoint
        finally:
            server.kill()


def new_bucket(endpoint):
    options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
    bucket = Bucket(f"s3://test-{secrets.token_hex(6)}", options)
    bucket.fs.mkdir(bucket.url)
    return bucket


def _wait_until_ready(server, endpoint):
    deadline = time.monotonic() + 90
    while True:
        try:
            socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2])), 1).close()
            new_bucket(endpoint)
            return
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
