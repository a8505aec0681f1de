"""A TCP hop that spreads connections over its targets, as a Service does, and that can lose packets."""

import itertools
import socket
import threading
from contextlib import suppress

from tests.support.waiting import eventually


class Link:
    """Use as a context manager. Change `targets`, a list of (host, port), at any time.

    A connection goes to the next target that takes it, and stays there even if that leaves the list.
    """

    def __init__(self, targets=(), address=("127.0.0.1", 0)):
        self.targets = list(targets)
        self._source = None
        self._listener = socket.create_server(address, backlog=1024)
        self.host, self.port = self._listener.getsockname()
        self._turns = itertools.count()
        self._flowing = threading.Event()
        self._flowing.set()
        self._open, self._forgotten = set(), set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)  # Wakes the accepting thread.
        self._listener.close()
        self._flowing.set()
        self._shut_down(list(self._open), socket.SHUT_RDWR)

    def call_from(self, address):
        """The targets see this loopback address from now on, as behind a NAT.

        Returns once both ends have closed each open connection, so that no request is sent on a dead one.
        """
        self._source, old = (address, 0), set(self._open)
        self._shut_down(old, socket.SHUT_WR)
        eventually(lambda: old.isdisjoint(set(self._open)))

    def cut_off(self):
        """Nothing arrives, on old connections or on new ones, and neither end is told."""
        self._flowing.clear()

    def mend(self, forget=False):
        """What was held up arrives, as TCP would send it again. With `forget`, the connections that are
        open drop every byte for good, as when a firewall has lost its state."""
        if forget:
            self._forgotten |= self._open
        self._flowing.set()

    def _shut_down(self, sockets, how):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(how)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with client, suppress(OSError), self._connect() as server:
            ends = {client, server}
            self._open |= ends
            back = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            back.start()
            self._copy(client, server)
            back.join()
            self._open -= ends
            self._forgotten -= ends

    def _connect(self):
        targets, turn = list(self.targets), next(self._turns)
        for offset in range(len(targets)):
            with suppress(OSError):
                return socket.create_connection(
                    targets[(turn + offset) % len(targets)], source_address=self._source
                )
        raise ConnectionRefusedError

    def _copy(self, source, destination):
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self._delivers(source):
                    destination.sendall(data)
        if self._delivers(source):
            with suppress(OSError):
                destination.shutdown(socket.SHUT_WR)

    def _delivers(self, source):
        self._flowing.wait()
        return source not in self._forgotten
