"""Stands between callers and a test's server, to make them stall in mid-message."""

import contextlib
import select
import socket
import threading


class StallingRelay:
    """Passes on the first `after_bytes` of each connection, and all that the server sends."""

    def __init__(self, server, after_bytes):
        self._target, self._after_bytes = str(server.socket_path), after_bytes
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(server.directory / "relay.sock"))
        self._listener.listen()
        self.address = f"unix:{self._listener.getsockname()}"
        self.stalled = 0
        self._closing = False
        self._thread = threading.Thread(target=self._run)

    def _run(self):
        other, allowed = {}, {}
        with contextlib.ExitStack() as sockets:
            while not self._closing:
                flowing = [end for end in other if allowed[end] > 0]
                for end in select.select([self._listener, *flowing], [], [], 0.02)[0]:
                    if end is self._listener:
                        caller = sockets.enter_context(end.accept()[0])
                        server = sockets.enter_context(socket.socket(socket.AF_UNIX))
                        server.connect(self._target)
                        other |= {caller: server, server: caller}
                        allowed |= {caller: self._after_bytes, server: 1 << 30}
                        continue
                    try:
                        other[end].sendall(data := end.recv(min(allowed[end], 1 << 16)))
                    except ConnectionError:
                        data = b""
                    allowed[end] = allowed[end] - len(data) if data else -1
                    self.stalled += allowed[end] == 0

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        self._listener.close()
