"""Serving the dashboard on loopback, for following a run."""

from __future__ import annotations

import contextlib
import re
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import msgspec

from ..durations.errors import ShardctlError
from .page import render
from .report import Report

ADDRESS = "127.0.0.1"

# This accepts any port, because the browser may reach the server through an SSH tunnel.
_OWN_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?", re.IGNORECASE)


class DashboardServer(ThreadingHTTPServer):
    """Serves the page at ``/``, and at ``/changes`` the data that an open page has not seen."""

    def __init__(self, report: Report, port: int) -> None:
        self.report = report
        self.lock = threading.Lock()
        try:
            super().__init__((ADDRESS, port), _Handler)
        except OSError as error:
            raise ShardctlError(
                f"cannot listen on port {port}: {error.strerror}",
                hint="give another --port, or leave it out to get a free one",
            ) from error

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: DashboardServer
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # A web site can point its own name at loopback, and the browser would then let it read
        # the answer. Such a request has the site's name as its host.
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"open this page as localhost\n")
        elif path not in ("/", "/changes"):
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"not found\n")
        else:
            try:
                self._send_report(path, parse_qs(query))
            except ShardctlError as error:
                text = f"{error}\n".encode(errors="replace")
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, "text/plain", text)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, because an open page sends a request every 2 s."""

    def _send_report(self, path: str, query: dict[str, list[str]]) -> None:
        report = self.server.report
        with self.server.lock:
            if path == "/":
                content_type = "text/html"
                body = render(report.sections())
            else:
                changes = report.sections(seen=query.get("seen", ()), kept=query.get("kept", ()))
                content_type = "application/json"
                body = msgspec.json.encode(changes)
        self._send(HTTPStatus.OK, content_type, body)

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # The tab was closed meanwhile.
            self.send_response(status)
            self.send_header("Content-Type", f"{content_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)
