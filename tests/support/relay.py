"""A TCP relay in front of the API server, to give one client a bad network."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Use as a context manager. `url` stands in for the control plane's."""

    def __init__(self, plane):
        self._target = (plane.host, plane.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = False
        self._sockets, self._silenced = [], set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for each in (self._listener, *self._sockets):
            each.close()

    def silence(self):
        """Open connections stay open and carry nothing more, as when a firewall forgets them."""
        self._silenced.update(self._sockets)

    def cut(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silenced:
                    destination.sendall(data)
        if source not in self._silenced:
            with suppress(OSError):
                destination.shutdown(socket.SHUT_RDWR)
