"""Stands between callers and a test's server, to delay requests and to lose replies."""

import contextlib
import os
import select
import socket
import threading

RAN = b"\x12\x03cpu"  # `Execution.device`, with its tag, since the server's info names "cpu" too.


def forward(server, data, descriptors):
    try:
        if descriptors:
            data = data[socket.send_fds(server, [data], descriptors) :]
        server.sendall(data)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


class DelayingRelay:
    """Passes everything on, descriptors too, unless it is told otherwise.

    delayed: what callers have sent since `hold`.
    connections: how many callers are connected.
    held_callers: how many of them have sent something that is held.
    grpc_only: whether it hangs up on a caller that starts the direct protocol.
    """

    def __init__(self, server):
        self._target = str(server.socket_path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(server.directory / "delay.sock"))
        self._listener.listen()
        self.address = f"unix:{self._listener.getsockname()}"
        self.delayed = b""
        self.lost_replies = 0
        self.grpc_only = False
        self._servers = {}  # By the caller's end.
        self._backlogs = {}  # By the server's end, which stays open while it has one.
        self._holding = self._losing = self._closing = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run)

    @property
    def connections(self):
        return len(self._servers)

    @property
    def held_callers(self):
        with self._lock:
            return len(self._backlogs.keys() & self._servers.values())

    def hold(self):
        """Keeps back all that callers send."""
        with self._lock:
            self._holding, self.delayed = True, b""

    def resume(self):
        """Passes on what callers send from now on, but not on a connection that has been held."""
        self._holding = False

    def run_late(self):
        """Has the server run what was held, whose callers have gone, as if it were slow."""
        with self._lock:
            assert self._backlogs
            while self._backlogs:
                server, backlog = self._backlogs.popitem()
                with server:
                    for data, descriptors in backlog:
                        forward(server, data, descriptors)
                    server.settimeout(30)
                    replies = b""
                    while RAN not in replies:
                        replies += (data := server.recv(1 << 16))
                        assert data, replies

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
            data, descriptors, *_ = socket.recv_fds(caller, 1 << 16, 1)
            if self.grpc_only and data.startswith(b"TMDIRECT"):
                data = b""
                for descriptor in descriptors:
                    os.close(descriptor)
            elif data and (self._holding or server in self._backlogs):
                self.delayed += data
                self._backlogs.setdefault(server, []).append((data, descriptors))
            else:
                forward(server, data, descriptors)
            return bool(data)
        return False

    def _carry_reply(self, server, caller):
        with contextlib.suppress(ConnectionError):
            data = server.recv(1 << 16)
            if self._losing and RAN in data:
                self._losing = False
                self.lost_replies += 1
                return False
            caller.sendall(data)
            return bool(data)
        return False

    def _close(self, caller):
        if (server := self._servers.pop(caller)) not in self._backlogs:
            server.close()
        caller.close()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        for caller in list(self._servers):
            self._close(caller)
        for server, backlog in self._backlogs.items():
            server.close()
            for _, descriptors in backlog:
                for descriptor in descriptors:
                    os.close(descriptor)
        self._listener.close()
