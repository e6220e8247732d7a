"""Stands between callers and a test's server, to delay requests and to lose replies."""

import contextlib
import select
import socket
import threading


class DelayingRelay:
    """Passes everything on, unless it is told otherwise.

    delayed: what callers have sent since `hold`.
    connections: how many are open.
    """

    def __init__(self, server):
        self._target = str(server.socket_path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(server.directory / "delay.sock"))
        self._listener.listen()
        self.address = f"unix:{self._listener.getsockname()}"
        self.delayed = b""
        self.lost_replies = 0
        self._servers = {}  # By the caller's end.
        self._backlog = []
        self._holding = self._losing = self._closing = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run)

    @property
    def connections(self):
        return len(self._servers)

    def hold(self):
        """Keeps back all that callers send."""
        with self._lock:
            self._holding, self.delayed = True, b""

    def release(self):
        with self._lock:
            self._holding = False
            while self._backlog:
                server, data = self._backlog.pop(0)
                with contextlib.suppress(OSError):
                    server.sendall(data)

    def lose_next_reply(self):
        """Drops the next reply which says that it ran on the CPU, with its connection."""
        self._losing = True

    def _run(self):
        while not self._closing:
            ends = [self._listener, *self._servers, *self._servers.values()]
            ready = select.select(ends, [], [], 0.02)[0]
            with self._lock:
                for caller, server in list(self._servers.items()):
                    if (caller in ready and not self._carry_request(caller, server)) or (
                        server in ready and not self._carry_reply(server, caller)
                    ):
                        self._close(caller)
                if self._listener in ready:
                    server = self._servers[self._listener.accept()[0]] = socket.socket(
                        socket.AF_UNIX
                    )
                    server.connect(self._target)

    def _carry_request(self, caller, server):
        with contextlib.suppress(ConnectionError):
            data = caller.recv(1 << 16)
            if self._holding:
                self.delayed += data
                self._backlog.append((server, data))
            else:
                server.sendall(data)
            return bool(data)
        return False

    def _carry_reply(self, server, caller):
        with contextlib.suppress(ConnectionError):
            data = server.recv(1 << 16)
            if self._losing and b"\x03cpu" in data:
                self._losing = False
                self.lost_replies += 1
                return False
            caller.sendall(data)
            return bool(data)
        return False

    def _close(self, caller):
        self._servers.pop(caller).close()
        caller.close()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        for caller in list(self._servers):
            self._close(caller)
        self._listener.close()
