"""A web site on loopback that notes what it is asked, in place of one on the internet."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

SALES = b"month,units\nApril,210\nMay,340\n"


class Site:
    """Its address is not 127.0.0.1, which a command takes for its own localhost."""

    def __init__(self, tls=None):
        self.seen = seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                seen.append((self.path, dict(self.headers), body))
                _, is_redirect, target = self.path.partition("/to?")
                self.send_response(302 if is_redirect else 404 if "missing" in self.path else 200)
                self.send_header(
                    *(
                        ("Location", unquote(target))
                        if is_redirect
                        else ("Content-Type", "text/csv")
                    )
                )
                self.end_headers()
                self.wfile.write(bytes(5 << 20) if "large" in self.path else SALES)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.2", 0), Handler)
        self.server.handle_error = lambda *_: None  # A client may hang up.
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.host = f"127.0.0.2:{self.server.server_port}"
        self.url = f"http{'s' if tls else ''}://{self.host}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()
