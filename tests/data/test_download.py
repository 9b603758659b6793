"""Downloads from a server on loopback that misbehaves as each test tells it to."""

import hashlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from mmgen.data import download as module
from mmgen.data.download import download

CONTENT = np.random.default_rng(0).bytes(10 * 2**16)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
MOST = 9 * 2**16


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append(asked)
        fault = server.faults.pop(0) if server.faults else None
        start = asked if server.has_ranges else 0
        if fault == "busy" or start >= len(CONTENT):
            return self.send_error(503 if fault else 416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.end_headers()
        self.wfile.write(CONTENT[start : MOST if fault else None])
        if fault == "stall":
            self.connection.recv(1)  # Until the client hangs up.
        return None


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(module, "_PAUSES_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.faults, server.has_ranges = [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Project [2026]" / "it's a file"


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_stall_at_90_percent_is_retried(server, path, has_ranges, monkeypatch, capsys):
    monkeypatch.setattr(module, "_STALL_SECONDS", 0.5)
    server.faults, server.has_ranges = ["stall", "busy", "drop"], has_ranges
    download(server.url, path, SHA256)
    assert path.read_bytes() == CONTENT
    assert server.asked == [0, MOST, MOST, MOST]
    assert "/655k" in capsys.readouterr().err


def test_the_file_has_the_usual_mode(server, path):
    before = os.umask(0o027)
    try:
        download(server.url, path, SHA256)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_later_command_goes_on_from_where_one_gave_up(server, path):
    server.faults = ["drop"] * 4
    with pytest.raises(OSError):
        download(server.url, path, SHA256)
    assert not path.exists()
    download(server.url, path, SHA256)
    assert path.read_bytes() == CONTENT and server.asked == [0, *[MOST] * 4]


@pytest.mark.parametrize("left", [b"<html>", CONTENT, CONTENT * 2], ids=["bad", "whole", "long"])
def test_whatever_an_earlier_command_left_the_file_is_right(server, path, left):
    path.parent.mkdir()
    path.with_name(f".{path.name}.partial").write_bytes(left)
    download(server.url, path, SHA256)
    assert path.read_bytes() == CONTENT


def test_several_callers_download_once(server, path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: download(server.url, path, SHA256), range(3)))
    assert server.asked == [0]


def test_an_unreachable_server_is_not_retried(server, path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="refused"):
            download(f"http://127.0.0.1:{closed.getsockname()[1]}/file", path, SHA256)
    assert "Trying again" not in capsys.readouterr().err
