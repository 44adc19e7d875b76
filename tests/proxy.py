"""A loopback proxy before a loopback store, which notes each request and can delay it."""

import asyncio
import contextlib
import re
import threading
from typing import NamedTuple
from urllib.parse import unquote


class Request(NamedTuple):
    method: str
    url: str
    nbytes: int
    is_copy: bool


class Proxy:
    """For clients that state each body's length, as those of both stores do."""

    def __init__(self, port, delay):
        self._port, self._delay = port, delay
        self.endpoint, self.requests = "", []

    async def serve(self, client, to_client):
        store, to_store = await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 20)
        answers = asyncio.create_task(_pass_on(store, to_client))
        with contextlib.suppress(
            asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError
        ):
            while head := await client.readuntil(b"\r\n\r\n"):
                method, url, _ = head.decode().split(" ", 2)
                length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
                left = int(length[1]) if length else 0
                is_copy = b"x-amz-copy-source" in head.lower() or "/rewriteTo/" in url
                self.requests.append(Request(method, unquote(url), left, is_copy))
                await asyncio.sleep(self._delay)
                to_store.write(head)
                while left:
                    to_store.write(data := await client.readexactly(min(left, 1 << 20)))
                    left -= len(data)
                    await to_store.drain()
        answers.cancel()
        to_store.close()
        to_client.close()


async def _pass_on(reader, writer):
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            writer.write(data)
            await writer.drain()
    writer.close()


@contextlib.contextmanager
def before(endpoint, delay=0.0):
    proxy = Proxy(int(endpoint.rpartition(":")[2]), delay)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        listening = asyncio.start_server(proxy.serve, "127.0.0.1", 0, backlog=256, limit=1 << 20)
        server = runner.run(listening)
        proxy.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield proxy
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
