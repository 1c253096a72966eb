"""Serves a Hub over HTTP on loopback: tokens, permissions, a log of the traffic, and faults on demand."""

import json
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.github.hub import BOT, REPOSITORY, Hub
from tests.github.payloads import without_accounts
from tests.github.routes import ROUTES, Refused, Reply

# As on Enterprise Server, so that a URL built without the prefix is caught.
API_PREFIX = "/api/v3"
# By the clock of the `pauses` fixture, the hourly limit is lifted in 50 minutes.
HOUR_ENDS = 4000
HANG_UP = Reply(0)


@dataclass
class Call:
    method: str
    url: str
    path: str
    query: dict
    body: object
    token: str | None
    login: str | None = None
    # The route's path template; None for a download.
    operation: str | None = None
    permission: str | None = None
    reply: Reply | None = None
    granted: dict | None = None

    def __str__(self):
        return f"{self.method} {(self.operation or self.path).removeprefix('/repos/{owner}/{repo}')}"


def _pattern(template):
    template = template.replace("{owner}/{repo}", REPOSITORY)
    template = re.sub(r"\{(path|basehead|branch)\}|\{ref\}$", "(.+)", template)
    return re.compile(API_PREFIX + re.sub(r"\{\w+\}", "([^/]+)", template))


PATTERNS = {template: _pattern(template) for _, template, _, _ in ROUTES}


class Server(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, listener=None):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener or socket.create_server(self.server_address)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.api_url = self.url + API_PREFIX
        self._lock = threading.RLock()
        self.reset()

    def reset(self):
        self.hub = Hub()
        self.calls: list[Call] = []
        self._tokens = {}
        # Replace it to stand between a call and its effect: it gets the call and a function that serves it.
        self.intercept = lambda call, serve: serve()
        return self.hub

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, permissions, login=BOT):
        token = f"ghs_local{len(self._tokens)}"
        self._tokens[token] = (login, permissions)
        return token

    @property
    def api_calls(self):
        return [call for call in self.calls if call.path.startswith(API_PREFIX)]

    def answer(self, call):
        self.calls.append(call)
        for method, template, permission, handler in ROUTES:
            if method == call.method and (match := PATTERNS[template].fullmatch(call.path)):
                call.operation = template
                call.permission = permission
                arguments = [unquote(part) for part in match.groups()]
                return self.intercept(call, lambda h=handler, a=arguments: self._serve(call, h, a))
        return self.intercept(call, lambda: self._serve_blob(call))

    def _serve(self, call, handler, arguments):
        with self._lock:
            # Issues and pull requests share some routes, and each has its own permission.
            if "{issue_number}" in call.operation and int(arguments[0]) in self.hub.issues:
                call.permission = "issues"
            if call.token not in self._tokens:
                return Reply(401, {"message": "Bad credentials"})
            call.login, granted = self._tokens[call.token]
            is_search = call.operation.startswith("/search")
            left = None if is_search else self.hub.calls_left.get(call.login)
            limit = {"X-RateLimit-Limit": "1000", "X-RateLimit-Reset": str(HOUR_ENDS)}
            if left == 0:
                message = "API rate limit exceeded for installation."
                return Reply(403, {"message": message}, limit | {"X-RateLimit-Remaining": "0"})
            if left:
                self.hub.calls_left[call.login] -= 1
            call.granted = granted
            enough = ("read", "write") if call.method == "GET" else ("write",)
            if call.permission and granted.get(call.permission) not in enough:
                return Reply(403, {"message": "Resource not accessible by integration"})
            try:
                call.reply = handler(self.hub, call, *arguments)
            except Refused as refusal:
                return refusal.reply
            if left:
                call.reply.headers |= limit | {"X-RateLimit-Remaining": str(left - 1)}
            if is_search:
                call.reply.headers |= {"X-RateLimit-Limit": "30", "X-RateLimit-Remaining": "29"}
            # GitHub's description lacks some of these nulls, so the logged reply is the one without them.
            gone = self.hub.deleted_accounts
            return replace(call.reply, body=without_accounts(call.reply.body, gone)) if gone else call.reply

    def _serve_blob(self, call):
        data = self.hub.blobs.get(unquote(call.path).removeprefix("/blobs/"))
        # Storage hosts refuse a token that is not theirs, and must never be sent one.
        if call.token:
            return Reply(400, {"message": "Unexpected credentials"})
        return Reply(404, {"message": "Not Found"}) if data is None else Reply(200, data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client that has timed out, or wants only the headers, closes first.
        with suppress(ConnectionError):
            super().handle()

    def respond(self):
        address = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        token = self.headers.get("Authorization", "").partition(" ")[2] or None
        query = dict(parse_qsl(address.query))
        body = json.loads(sent) if sent else None
        reply = self.server.answer(Call(self.command, self.server.url, address.path, query, body, token))
        if reply is HANG_UP:
            self.close_connection = True
            return
        raw = isinstance(reply.body, bytes)
        data = reply.body if raw else b"" if reply.body is None else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/octet-stream" if raw else "application/json")
        self.send_header("Content-Length", str(len(data)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass
