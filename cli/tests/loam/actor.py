"""The tests' actor: runs the Python that is posted to it, and answers with what that leaves in `answer`."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

memory: dict[str, object] = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.answer(200, f"{self.headers['Host']} {self.path}")

    def do_POST(self) -> None:
        code = self.rfile.read(int(self.headers["Content-Length"]))
        own: dict[str, object] = {"memory": memory}
        try:
            exec(code, own)  # noqa: S102
        except OSError as error:
            own["answer"] = error.strerror
        self.answer(200, str(own.get("answer", "")))

    def answer(self, status: int, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("", 80), Handler).serve_forever()
