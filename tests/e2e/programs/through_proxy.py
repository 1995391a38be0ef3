"""Stands in for DNS. Older releases of the SDK ignore https_proxy, so importing this makes httpx use it anyway."""

import os
from typing import Any

import httpx


def use_proxy(transport: Any) -> None:
    begin = transport.__init__
    transport.__init__ = lambda self, **options: begin(self, **options | {"proxy": os.environ["https_proxy"]})


use_proxy(httpx.HTTPTransport)
use_proxy(httpx.AsyncHTTPTransport)
