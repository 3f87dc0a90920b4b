"""As much of S3 as Open WebUI's storage uses for small files, on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_head(0)

    def do_HEAD(self):
        self.server.opened(self.path.rpartition("/")[2])
        self.send_head(len(self.server.objects[self.path]))

    def do_GET(self):
        self.send_head(len(content := self.server.objects[self.path]))
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2])
            self.server.halfway(self.path.rpartition("/")[2])
            self.wfile.write(content[len(content) // 2 :])

    def send_head(self, size):
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.send_header("ETag", '"0"')
        self.end_headers()

    def log_message(self, *_):
        pass


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects = {}
        self.opened = lambda key: None  # It is called once the host has emptied its local file.
        self.halfway = lambda key: None  # It is called in the middle of each download.
        self.settings = {
            "STORAGE_PROVIDER": "s3",
            "S3_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "S3_ACCESS_KEY_ID": "only-on-loopback",
            "S3_SECRET_ACCESS_KEY": "only-on-loopback",
            "S3_REGION_NAME": "us-east-1",
            "S3_BUCKET_NAME": "uploads",
            "S3_ADDRESSING_STYLE": "path",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()
