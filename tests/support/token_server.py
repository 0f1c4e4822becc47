"""An OAuth token endpoint on loopback, whose tokens Kafka's unsecured validator accepts."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote_plus


def signed(subject, seconds):
    """A JSON Web Token with the algorithm `none`."""
    now = time.time()
    parts = {"alg": "none"}, {"exp": now + seconds, "iat": min(now, now + seconds) - 1, "sub": subject}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode().split(":")
        status, answer = 401, {"error": "invalid_client"}
        if list(map(unquote_plus, login)) == server.login and form["grant_type"] == ["client_credentials"]:
            server.scopes.update(form.get("scope", ()))
            server.tokens.append(signed(server.login[0], server.seconds))
            status, answer = 200, {"access_token": server.tokens[-1], "expires_in": server.seconds}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class TokenServer(HTTPServer):
    def __init__(self, client_id, secret, seconds):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.login, self.seconds = [client_id, secret], seconds
        self.tokens, self.scopes = [], set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
