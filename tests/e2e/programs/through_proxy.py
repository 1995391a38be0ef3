"""Stands in for DNS, and keeps the program that imports it on loopback.

Older releases of the SDK ignore https_proxy, so this makes httpx use it anyway.
"""

import os
import sys
from typing import Any

import httpx


def stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    if event in {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}:
        assert arguments[0] in {"127.0.0.1", b"127.0.0.1"}, f"a lookup of {arguments[0]!r}"
    elif event == "socket.connect":
        assert arguments[1][0] == "127.0.0.1", f"a connection to {arguments[1]!r}"


def use_proxy(transport: Any) -> None:
    begin = transport.__init__
    transport.__init__ = lambda self, **options: begin(self, **options | {"proxy": os.environ["https_proxy"]})


assert os.environ["https_proxy"].startswith("http://127.0.0.1:")
sys.addaudithook(stay_on_loopback)
use_proxy(httpx.HTTPTransport)
use_proxy(httpx.AsyncHTTPTransport)
