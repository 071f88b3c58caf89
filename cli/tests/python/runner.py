"""The actor of the replays. It counts its requests in a file, and is ready on both ports that the clients probe."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

COUNT = Path(sys.argv[1]) / "count"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        count = int(COUNT.read_text()) if COUNT.exists() else 0
        if self.path != "/readyz":
            count += 1
            COUNT.write_text(str(count))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(count).encode())


threading.Thread(target=HTTPServer(("", 8081), Handler).serve_forever).start()
HTTPServer(("", 80), Handler).serve_forever()
