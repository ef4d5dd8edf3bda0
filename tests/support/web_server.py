"""A loopback HTTP server that stands for a webhook or a catalog."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebServer:
    def __init__(self):
        self.status, self.body, self.headers = 200, b"", {}
        self.asked, self.posts, self.refused = [], [], []

    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                owner.asked.append(self.path)
                self.answer(owner.status)

            def do_POST(self):
                status, posted = (
                    owner.status,
                    json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                )
                (owner.posts if status == 200 else owner.refused).append(posted)
                self.answer(status)

            def answer(self, status):
                self.send_response(status)
                for name, value in {"Content-Length": len(owner.body), **owner.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(owner.body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
