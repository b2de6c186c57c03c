"""A proxy on loopback that counts the requests to a store, and delays them or makes them fail."""

import fcntl
import os
import re
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
_PIPE_BYTES = 2**20
_ERRORS = {
    "throttle": (503, "SlowDown"),
    "deny": (403, "AccessDenied"),
    "lack": (501, "NotImplemented"),
}


class Proxy:
    """`fault` takes a request's method and path, and gives None or one of these:

    - "throttle", "deny", "lack": S3's answer for that;
    - "drop": the connection is reset before the store sees the request;
    - "lose": it is reset after the store has acted, in place of the answer;
    - "cut": it is reset within the answer;
    - a number: the request is late by so many seconds.
    """

    def __init__(self, endpoint, fault=lambda method, path: None):
        self.fault, self.requests = fault, Counter()
        self._store = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        _start(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._store) as store:
            for each in (client, store):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doom = []
            answers = _start(_pump, store, client, lambda head: _answer(client, head, doom))
            _pump(client, store, lambda head: self._request(client, head, doom))
            answers.join()

    def _request(self, client, head, doom):
        if not (match := _REQUEST.match(head)):
            return
        method, path = match[1].decode(), match[2].decode()
        is_listing = method == "GET" and re.search(r"list-type|[?&](uploads|versions)", path)
        self.requests["LIST" if is_listing else method] += 1
        fault = self.fault(method, path)
        if fault in _ERRORS:
            status, code = _ERRORS[fault]
            body = "" if method == "HEAD" else f"<Error><Code>{code}</Code></Error>"
            headers = f"Content-Length: {len(body)}\r\nConnection: close"
            client.sendall(f"HTTP/1.1 {status} {code}\r\n{headers}\r\n\r\n{body}".encode())
            client.shutdown(socket.SHUT_WR)
            while client.recv(_PIPE_BYTES):
                pass
            raise ConnectionAbortedError
        if fault == "drop":
            _reset(client)
        if fault in ("lose", "cut"):
            doom.append(fault)
        elif fault:
            time.sleep(fault)


def _answer(client, head, doom):
    if doom and not head.startswith(b"HTTP/1.1 100"):
        client.sendall(head[: len(head) - 1] if doom == ["cut"] else b"")
        _reset(client)


def _reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise ConnectionAbortedError


def _pump(source, target, look):
    """The kernel moves the bytes, so that the proxy takes little of the cores."""
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with suppress(OSError):
        while head := source.recv(2048, socket.MSG_PEEK):
            look(head)
            left = os.splice(source.fileno(), into, _PIPE_BYTES)
            while left:
                left -= os.splice(out, target.fileno(), left)
    os.close(out)
    os.close(into)
    for each in (source, target):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _start(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread
