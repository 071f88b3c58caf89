"""An actor that counts its requests in memory, in the volume /data and in its root."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path

in_memory = count(1)


def count_in(file: Path) -> int:
    total = (int(file.read_text()) if file.exists() else 0) + 1
    file.write_text(str(total))
    return total


class Counter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        text = "ready"
        if self.path != "/readyz":
            volume, root = count_in(Path("/data/count")), count_in(Path("/count"))
            text = f"memory={next(in_memory)} volume={volume} root={root}"
        body = f"{text}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


HTTPServer(("", 80), Counter).serve_forever()
