"""A loopback HTTP server that stands for a webhook, a proxy or a catalog."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl


class WebServer:
    def __init__(self):
        self.status, self.body, self.headers = 200, b"", {}
        self.asked, self.posts, self.refused = [], [], []
        self.requests = []  # of each POST or CONNECT
        self.judge = lambda request: self.status  # gives the status for a POST

    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                owner.asked.append(self.path)
                self.answer(owner.status)

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_form = self.headers["Content-Type"] == "application/x-www-form-urlencoded"
                message = dict(parse_qsl(body.decode())) if is_form else json.loads(body)
                request = self.note(size=len(body), message=message)
                request.status = owner.judge(request)
                (owner.posts if request.status == 200 else owner.refused).append(request.message)
                self.answer(request.status)

            def do_CONNECT(self):
                self.note()
                self.answer(403)

            def note(self, **more):
                request = SimpleNamespace(path=self.path, headers=self.headers, at=time.monotonic(), **more)
                owner.requests.append(request)
                return request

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
