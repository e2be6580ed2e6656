"""A web server on the loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def listening(handler):
    """Serves on a free port, and gives the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def mirror(files, has_ranges=True, cuts=()):
    """Breaks off its first answer for each name in `cuts`."""
    requests, cuts = [], set(cuts)

    class Handler(QuietHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if has_ranges else 0
            requests.append((name, start))
            if name not in files or start >= len(files[name]):
                return self.send_error(416 if name in files else 404)
            size = len(files[name])
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.send_header("Content-Length", size - start)
            self.end_headers()
            self.wfile.write(files[name][start : 1000 if name in cuts else size])
            cuts.discard(name)

    with listening(Handler) as url:
        yield f"{url}/sets/", requests
