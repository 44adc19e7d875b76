"""A loopback server that keeps the rules of Cloud Storage's JSON API on ranges, times and
generations, and that can falter on demand."""

import base64
import contextlib
import datetime
import itertools
import json
import re
import threading
import time
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

BUCKET = "shards"
RESET, CUT, LOST = "reset", "cut", "lost"
"""Faults besides a status: hang up before acting, half-way through the answer, or after acting."""

_ROUTE = re.compile(r"(?:/\w+)?/storage/v1/b/([^/]+)/o(?:/([^/]+))?(?:/rewriteTo/b/[^/]+/o/(.+))?")


@dataclass
class Object:
    data: bytes
    generation: int
    created: str
    updated: str


def _now():
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class GcsServer(ThreadingHTTPServer):
    """`fault(method, url)` is asked before each request, and `requests` lists them all."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.sessions = {}, {}
        self.turn = threading.RLock()
        self._generations = itertools.count(time.time_ns() // 1000)
        self.recover()

    def recover(self):
        self.requests, self.fault = [], lambda method, url: None

    def falter(self, seconds, fault=503):
        until = time.monotonic() + seconds
        self.fault = lambda method, url: fault if time.monotonic() < until else None

    def put(self, key, data):
        self.objects[key] = Object(bytes(data), next(self._generations), _now(), _now())

    def change_metadata(self):
        """Of every object, as a lifecycle rule does: the time moves and the generation stays."""
        time.sleep(0.002)
        for found in self.objects.values():
            found.updated = _now()

    def answer(self, method, url, headers, body):
        """The status, the content, and perhaps headers."""
        query = dict(parse_qsl(urlsplit(url).query))
        bucket, key, target = (
            unquote(part or "") for part in _ROUTE.fullmatch(urlsplit(url).path).groups()
        )
        if bucket != BUCKET:
            return _error(404)
        if method == "PUT":
            return self._append(query["upload_id"], headers["Content-Range"], body)
        if not key:
            return self._list(query) if method == "GET" else self._insert(query, headers, body)
        if key not in self.objects:
            return _error(404)
        if method == "DELETE":
            del self.objects[key]
            return 204, b""
        if target:
            self.put(target, self.objects[key].data)
            size = str(len(self.objects[key].data))
            progress = {"totalBytesRewritten": size, "objectSize": size, "done": True}
            return 200, progress | {"resource": self._describe(target)}
        if query.get("alt") == "media":
            return self._download(self.objects[key], headers["Range"])
        return 200, self._describe(key)

    def _describe(self, key):
        found = self.objects[key]
        return {
            "name": key,
            "size": str(len(found.data)),
            "generation": str(found.generation),
            "timeCreated": found.created,
            "updated": found.updated,
            "crc32c": base64.b64encode(google_crc32c.value(found.data).to_bytes(4)).decode(),
        }

    def _download(self, found, wanted):
        data, headers = found.data, {"X-Goog-Generation": found.generation}
        if not wanted:
            return 200, data, headers
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        if first >= len(data):
            return _error(416)
        part = data[first : last + 1]
        headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return 206, part, headers

    def _list(self, query):
        prefix, folded = query.get("prefix", ""), "delimiter" in query
        names = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            name, slash, _ = key[len(prefix) :].partition("/")
            names[prefix + name + slash if folded else key] = folded and bool(slash)
        left = [name for name in names if name > query.get("pageToken", "")]
        page = left[: int(query.get("maxResults", 1000))]
        return 200, {
            "items": [self._describe(name) for name in page if not names[name]],
            "prefixes": [name for name in page if names[name]],
            **({"nextPageToken": page[-1]} if page != left else {}),
        }

    def _insert(self, query, headers, body):
        if query["uploadType"] == "resumable":
            session = uuid.uuid4().hex
            self.sessions[session] = json.loads(body)["name"], bytearray()
            address = f"{self.endpoint}/upload/storage/v1/b/{BUCKET}/o?upload_id={session}"
            return 200, b"", {"Location": address}
        parts = body.split(f"--{headers.get_boundary()}".encode())[1:3]
        metadata, data = (part.partition(b"\r\n\r\n")[2][:-2] for part in parts)
        key = json.loads(metadata)["name"]
        generation = self.objects[key].generation if key in self.objects else 0
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return _error(412)
        self.put(key, data)
        return 200, self._describe(key)

    def _append(self, session, span, body):
        key, held = self.sessions[session]
        first, total = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", span).groups()
        if held is not None:
            if int(first) > len(held) or (total == "*" and len(body) % (256 << 10)):
                return _error(400)
            held += body[len(held) - int(first) :]
            if total != str(len(held)):
                return 308, b"", {"Range": f"bytes=0-{len(held) - 1}"}
            self.put(key, held)
            self.sessions[session] = key, None
        return 200, self._describe(key)


def _error(status):
    return status, {"error": {"code": status, "message": f"status {status}"}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        with server.turn:
            server.requests.append((self.command, self.path))
            fault = server.fault(self.command, self.path)
            if isinstance(fault, int):
                self.reply(*_error(fault))
            elif fault != RESET:
                answer = server.answer(self.command, self.path, self.headers, body)
                if fault != LOST:
                    self.reply(*answer, cut=fault == CUT)
        self.close_connection = fault in (RESET, CUT, LOST)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def reply(self, status, content, headers=(), cut=False):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if cut else data)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving():
    with GcsServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
