import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pooch
import pytest

REAL_DATA_DIRECTORY = os.environ.get("GLIMPSE_GYM_DATA")


@pytest.fixture
def shared_cache():
    """Use the session's cache instead of an empty one, so that each built-in data set is generated once."""


@pytest.fixture(autouse=True)
def isolate_environment(request, tmp_path_factory, monkeypatch):
    """Give the test an empty cache and no data directory, and restrict downloads to localhost."""
    if "shared_cache" not in request.fixturenames:
        monkeypatch.setenv("GLIMPSE_GYM_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GLIMPSE_GYM_DATA", raising=False)
    retrieve = pooch.retrieve

    def retrieve_from_localhost(url, *args, **kwargs):
        assert url.startswith("http://127.0.0.1:")
        return retrieve(url, *args, **kwargs)

    monkeypatch.setattr(pooch, "retrieve", retrieve_from_localhost)


@pytest.fixture
def get_real_directory():
    """Return a function that gives a real data set's directory, or skips the test if it is missing."""

    def get_directory(name):
        if not REAL_DATA_DIRECTORY or not (Path(REAL_DATA_DIRECTORY) / name).is_dir():
            pytest.skip(f"GLIMPSE_GYM_DATA has no {name}")
        return Path(REAL_DATA_DIRECTORY) / name

    return get_directory


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        body = self.server.files.get(self.path[1:])
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.missing_byte_count))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Serve the dict `files` at `url`, and log `requested_paths`. Bodies lack `missing_byte_count` bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.files, server.requested_paths, server.missing_byte_count = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        yield server
        server.shutdown()
