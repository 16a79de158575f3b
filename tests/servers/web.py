"""A plain web server on loopback for a folder: no listings, and ranges only if asked for."""

import contextlib
import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@contextlib.contextmanager
def web_server(folder, ranges=True, query="", missing=404, gzips=False):
    """Yields the folder's URL. With `query`, a request without it is denied."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            path, _, asked = self.path.partition("?")
            file = folder / unquote(path).lstrip("/")
            if asked != query or not file.is_file():
                self.send_error(403 if asked != query else missing)
                return
            body = file.read_bytes()
            if packed := gzips and "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body)
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if partial := ranges and span:
                body = body[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if partial else 200)
            self.send_header("Content-Length", str(len(body)))
            if packed:
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
