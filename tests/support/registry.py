"""A stand-in for a schema registry on loopback, which can be away. tests/foreign/ecosystem.py uses a real one."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import fastavro


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, parts = self.server, self.path.split("/")
        schema_id = int(parts[-1]) if parts[1] == "schemas" else registry.subjects.get(unquote(parts[2]))
        self.answer(registry.schemas.get(schema_id))

    def do_POST(self):
        registry, (_, _, subject, *adding) = self.server, map(unquote, self.path.split("/"))
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        if adding and not registry.away:
            registry.add(json.loads(schema), subject)
        self.answer({"id": registry.subjects[subject]} if subject in registry.subjects else None)

    def answer(self, found):
        self.server.logins.add(self.headers["Authorization"])
        self.send_response(self.server.away or (200 if found else 404))
        self.end_headers()
        if not self.server.away:
            self.wfile.write(json.dumps(found or {"error_code": 40403, "message": "Schema not found"}).encode())

    def log_message(self, *_):
        pass


class FakeRegistry(ThreadingHTTPServer):
    """While `away` is an HTTP status, that is its only answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.logins, self.away = {}, {}, set(), None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def add(self, schema, subject=None, **more):
        schema_id = self.subjects[subject] = len(self.schemas) + 1
        self.schemas[schema_id] = {"schema": json.dumps(schema), **more}
        return schema_id

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def framed(schema_id, schema, fields):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, fields)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()
