"""A web server for tests and benchmarks, on this machine alone."""

import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    delay, has_ranges, sent = 0, True, 0
    token = None  # if set, the Authorization header that each request needs
    faults = ()  # for each of the next replies with values: "error", "short" or "cut"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        pass


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_head(self):
        time.sleep(self.server.delay)
        if self.server.token not in (None, self.headers.get("Authorization")):
            return self.send_error(401)
        return super().send_head()

    def do_GET(self):
        path, server = Path(self.translate_path(self.path)), self.server
        is_allowed = server.token in (None, self.headers.get("Authorization"))
        if not (path.is_file() and server.has_ranges and is_allowed):
            return super().do_GET()
        time.sleep(server.delay)
        first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
        with path.open("rb") as file:
            file.seek(int(first))
            body = file.read(int(last) + 1 - int(first) if last else -1)
        fault = server.faults.pop() if server.faults else None
        if fault == "error":
            return self.send_error(503)
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", len(body) // 2 if fault == "short" else len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault else body)
        self.close_connection |= fault == "cut"
        server.sent += len(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
