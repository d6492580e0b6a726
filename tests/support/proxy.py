"""A TCP proxy on loopback that makes a server distant, and counts the round trips to it."""

import itertools
import queue
import socket
import threading
import time
from contextlib import suppress


def _in_thread(target, *arguments):
    threading.Thread(target=target, args=arguments, name="proxy", daemon=True).start()


class Proxy:
    """Adds `delay` seconds to each round trip. `url` is the server's, by way of the proxy."""

    def __init__(self, server, delay=0.02):
        self.delay, self.round_trips, self.bytes = delay, 0, 0
        self.links = []
        self._server = server  # Its port is read for each connection, to follow a failover.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.url.replace(f":{server.port}", f":{self._listener.getsockname()[1]}")
        _in_thread(self._accept)

    def drop_silently(self):
        """Pass nothing more on the connections that are open, as a firewall that forgot them."""
        for link in self.links:
            link.dropped = True

    def close(self):
        for each in [self._listener, *(end for link in self.links for end in link.ends)]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._server.port))
                except OSError:
                    client.close()
                else:
                    self.links.append(_Link(self, client, server))


class _Link:
    def __init__(self, proxy, client, server):
        self.proxy, self.ends = proxy, (client, server)
        self.dropped = self.awaits_reply = False
        self._ended = itertools.count(1)
        for source, target in (self.ends, self.ends[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            chunks = queue.SimpleQueue()
            _in_thread(self._run, self._receive, source, chunks, source is client)
            _in_thread(self._run, self._send, target, chunks)

    def _run(self, part, *arguments):
        part(*arguments)
        if next(self._ended) == 4:  # The last thread closes up, or a long run has no files left.
            for end in self.ends:
                end.close()

    def _receive(self, source, chunks, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.proxy.round_trips += is_request and not self.awaits_reply
                self.proxy.bytes += len(data)
                self.awaits_reply = is_request
                if not self.dropped:
                    chunks.put((time.monotonic() + self.proxy.delay / 2, data))
        chunks.put(None)

    def _send(self, target, chunks):
        with suppress(OSError):
            for due, data in iter(chunks.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
