"""Runs in a sandbox, and serves what the tests of ports ask for. It prints a line once it listens."""

import asyncio
import hashlib
import ssl
import sys
from pathlib import Path
from urllib.parse import unquote_to_bytes

from aiohttp import WSMsgType, web

released = asyncio.Event()
counts = {"open": 0, "sent": 0, "recited": 0}


async def describe(request: web.Request) -> web.Response:
    digest, size = hashlib.sha256(), 0
    async for piece in request.content.iter_any():
        digest.update(piece)
        size += len(piece)
    headers = [[name.decode(), value.decode()] for name, value in request.raw_headers]
    seen = {"method": request.method, "target": request.raw_path, "headers": headers}
    return web.json_response(seen | {"size": size, "sha256": digest.hexdigest()})


async def mirror(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse()
    await response.prepare(request)
    async for piece in request.content.iter_any():
        await response.write(piece)
    return response


async def release_on_first_piece(request: web.Request) -> web.Response:
    await request.content.readany()
    released.set()
    await request.read()
    return web.Response()


async def events(request: web.Request) -> web.StreamResponse:
    released.clear()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"data: first\n\n")
    await released.wait()
    await response.write(b"data: second\n\n")
    return response


async def endless(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse()
    await response.prepare(request)
    counts.update(open=counts["open"] + 1, sent=0)
    try:
        while True:
            await response.write(bytes(65536))
            counts["sent"] += 65536
    finally:
        counts["open"] -= 1


async def report(_: web.Request) -> web.Response:
    return web.json_response(counts)


async def socket(request: web.Request) -> web.WebSocketResponse:
    peer = web.WebSocketResponse(protocols=["chat"], max_msg_size=0, compress=False)
    await peer.prepare(request)
    await peer.send_json(dict(request.headers))
    async for message in peer:
        if message.type == WSMsgType.BINARY:
            await peer.send_bytes(message.data)
        elif message.data == "close":
            await peer.close(code=4000, message=b"as asked")
        else:
            await peer.send_str(message.data)
    return peer


async def recite(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers with the query's bytes and reads no body. Then it closes, unless the path is /hold."""
    path, _, query = (await reader.readuntil(b"\r\n\r\n")).split()[1].partition(b"?")
    writer.write(unquote_to_bytes(query).replace(b"<long>", b"x" * 70000))
    if path == b"/hold":
        await asyncio.Future()
    writer.close()
    await writer.wait_closed()
    counts["recited"] += path == b"/count"


async def main() -> None:
    app = web.Application()
    app.router.add_post("/mirror", mirror)
    app.router.add_post("/release", release_on_first_piece)
    app.router.add_get("/events", events)
    app.router.add_get("/endless", endless)
    app.router.add_get("/counts", report)
    app.router.add_get("/socket", socket)
    app.router.add_route("*", "/{rest:.*}", describe)
    runner = web.AppRunner(app, handler_cancellation=True, logger=None)
    await runner.setup()
    for host, port in ("0.0.0.0", 8000), ("127.0.0.1", 8001), ("::1", 8002):
        await web.TCPSite(runner, host, port).start()
    for pem in sys.argv[1:]:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pem)
        port = int(Path(pem).stem)
        tls.maximum_version = ssl.TLSVersion.TLSv1_2 if port == 8412 else ssl.TLSVersion.TLSv1_3
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    await asyncio.start_server(recite, "127.0.0.1", 9000, backlog=1024)
    await asyncio.start_server(lambda _, writer: writer.write(b"HTTP/1.0 400 Plain\r\n\r\n"), "127.0.0.1", 8415)
    print("listening", flush=True)
    await asyncio.Future()


asyncio.run(main())
