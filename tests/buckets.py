"""S3 (moto) and Google Cloud Storage (gcp-storage-emulator) on loopback, behind a faulty network.

The emulator has neither conditional writes nor pages, so the relay in front of it adds those, as
the JSON API's `ifGenerationMatch` and `pageToken`.
"""

import http.client
import http.server
import json
import logging
import os
import re
import select
import threading
import urllib.parse
import uuid

import pytest

from planetrun.remote import bucket, copies, turns

_CONFLICT = b"<Error><Code>ConditionalRequestConflict</Code><Message>A conflict</Message></Error>"


def _serve(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        cloud, size = self.server.cloud, int(self.headers.get("Content-Length", 0))
        body, (path, _, query) = self.rfile.read(size), self.path.partition("?")
        if len(body) < size:
            return
        named = self.command == "POST" and re.search(rb'"name": "([^"]*)"', body)
        name = named[1].decode() if named else urllib.parse.unquote(path)
        verb = {"PUT": "write", "POST": "write", "DELETE": "delete"}.get(self.command, "read")
        with cloud.one_at_a_time:
            fault = cloud.before(verb, name)
            answer = fault or 503, {}, _CONFLICT if fault == 409 else b""
            if fault in (None, "lose the answer"):
                made = cloud.answer(self, name, dict(urllib.parse.parse_qsl(query)), body)
                answer = (503, {}, b"") if fault else made
        if fault == "stall":
            if select.select([self.connection], [], [], 30)[0]:  # The client has hung up.
                return
            answer = 403, {}, b""
        status, headers, data = answer
        self.send_response_only(status)
        if self.command != "HEAD" or "Content-Length" not in headers:
            headers["Content-Length"] = len(data)
        for key, value in headers.items():
            if key.lower() not in ("connection", "transfer-encoding"):
                self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class Cloud:
    """`before(verb, name)` sees each request first. It may give a status to fail it with."""

    def __init__(self, server):
        self._server, self.one_at_a_time = _serve(server), threading.Lock()
        self._relay = _serve(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Relay))
        self._relay.cloud, self._relay.handle_error = self, lambda *_: None  # Clients get killed.
        self.endpoint = f"http://127.0.0.1:{self._relay.server_port}"

    def renew(self):
        self.name, self.before = uuid.uuid4().hex, lambda verb, name: None
        self.url = f"{self.scheme}://{self.name}"
        self.make_bucket()

    def answer(self, request, name, query, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._server.server_port)
        connection.request(request.command, request.path, body, dict(request.headers))
        with connection.getresponse() as response:
            return response.status, dict(response.getheaders()), response.read()

    def close(self):
        for server in (self._relay, self._server):
            server.shutdown()
            server.server_close()


class S3(Cloud):
    scheme = "s3"

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        super().__init__(make_server("127.0.0.1", 0, create_backend_app("s3")))

    def make_bucket(self):
        self._backend.create_bucket(self.name, "us-east-1")

    def put(self, name, data):
        self._backend.put_object(self.name, name, data)

    def files(self):
        keys = self._backend.get_bucket(self.name).keys
        return {name: keys[name].value for name in list(keys)}


class Google(Cloud):
    scheme = "gs"

    def __init__(self):
        from gcp_storage_emulator import server, storage

        logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
        self._storage = storage.Storage(use_memory_fs=True)
        self._storage._write_config_to_file = lambda: None  # It lists every file at each write.
        super().__init__(
            http.server.HTTPServer(
                ("127.0.0.1", 0), lambda *given: server.RequestHandler(self._storage, *given)
            )
        )

    def make_bucket(self):
        self._storage.create_bucket(self.name, {"name": self.name})

    def put(self, name, data):
        entry = {"name": name, "bucket": self.name, "size": str(len(data)), "contentType": "a/b"}
        entry |= {"generation": str(uuid.uuid4().int), "crc32c": "", "md5Hash": ""}
        self._storage.create_file(self.name, name, data, entry)

    def files(self):
        names = list(self._storage.objects.get(self.name, ()))
        return {name: self._storage.get_file(self.name, name) for name in names}

    def answer(self, request, name, query, body):
        here = f"/b/{self.name}/" in request.path
        taken = here and name in self._storage.objects.get(self.name, ())
        if query.get("ifGenerationMatch") == "0" and taken:
            return 412, {}, b""
        status, headers, data = super().answer(request, name, query, body)
        if status == 200 and "maxResults" in query:
            page, first = json.loads(data), int(query.get("pageToken", 0))
            end = first + min(1000, int(query["maxResults"]))
            page |= {"nextPageToken": str(end)} if end < len(page["items"]) else {}
            page |= {"items": page["items"][first:end]} | ({"prefixes": []} if first else {})
            data = json.dumps(page).encode()
        return status, headers, data


@pytest.fixture(scope="session")
def clouds():
    found = {"s3": S3(), "gs": Google()}
    yield found
    for each in found.values():
        each.close()


@pytest.fixture(params=["s3", "gs"])
def cloud(request, clouds, monkeypatch, new_machine):
    """An empty bucket. The clients get an endpoint and credentials, so they look for no others."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL": clouds["s3"].endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "STORAGE_EMULATOR_HOST": clouds["gs"].endpoint,
        "GCSFS_NO_TELEMETRY": "true",  # Which would ask the metadata server where it runs.
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(turns, "_SECONDS_BETWEEN_RENEWALS", 0.3)
    clouds[request.param].renew()
    assert not bucket.listing(clouds[request.param].url)
    return clouds[request.param]


@pytest.fixture
def new_machine(monkeypatch, tmp_path):
    """Calling it leaves this process, and those that it starts, with no working copies."""

    def move():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machines" / uuid.uuid4().hex))
        monkeypatch.setattr(copies, "_taken", [])

    move()
    return move
