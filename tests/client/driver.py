"""The Python side of tests/e2e/test_client_scenarios.py, which describes the commands.

driver.cc is the C++ side. It answers each line of standard input with one line.
"""

import os
import re
import signal
import socket
import sys

import numpy as np

import tensormill
from tensormill import Fill, Resident

SIZE = 100000
COUNT = Resident("count", Fill((), np.int32))


def constant(value):
    return Fill(SIZE, np.float32, float(value))


class Driver:
    def __init__(self, address):
        self.client = tensormill.Client(address)
        self.held = None

    def serve(self):
        while (line := sys.stdin.readline().strip()) not in ("", "quit"):
            command, *words = line.split()
            try:
                answer = getattr(self, command)(*words) or "OK"
            except tensormill.TensormillError as error:
                print(f"{line}: {error}", file=sys.stderr)
                answer = "_".join(re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]).upper()
            print(answer, flush=True)
        self.client.close()

    def result(self, value):
        self.held = self.client.reorder(constant(value))

    def shared(self, value):
        self.held = self.client.empty(SIZE, np.float32)
        self.held[:] = float(value)

    def add(self, value):
        self.held += float(value)

    def drop(self):
        self.held = None

    def write(self, value, timeout=None):
        client = self.client.with_options(timeout=float(timeout)) if timeout else self.client
        client.reorder(constant(value), out=self.held)

    def interrupted(self, value):
        try:
            return self.write(value)
        except KeyboardInterrupt:
            return "CANCELLED"

    def double(self):
        self.client.map(self.held, self.held, "add", out=self.held)

    def delete(self, name):
        self.client.delete_resident(name)

    def mean(self, value, size):
        mean = self.client.mean(np.full(int(size), float(value), np.float32))
        return f"{mean:g} {tensormill.last_execution().input_routes[0]}"

    def show(self):
        least, most = self.held.min(), self.held.max()
        return f"{least:g}" if least == most else f"{least:g} to {most:g}"

    def count(self):
        self.client.map(COUNT, np.int32(1), "add", out=COUNT)

    def sums(self, name, counts=None):
        request = tensormill.Request()
        request.output(request.reduce(Resident(name), "sum", 1), "sums")
        if counts:
            request.map(COUNT, np.int32(1), "add", out=COUNT)
        sums = self.client.run(request)["sums"]
        return f"{sums.dtype}[{len(sums)}] {int(sums[-1])}"

    def outputs(self, count):
        request = tensormill.Request()
        x = request.input("x")
        for i in range(int(count)):
            request.output(x, f"out{i}", out=Resident(f"out{i}"))
        self.client.run(request, {"x": np.int32(count)})

    def fork(self):
        """The child goes on as this loop does, on the other end of a socket, and answers first."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.child_pid = os.fork()
            if self.child_pid == 0:
                os.dup2(theirs.fileno(), 0)
                os.dup2(theirs.fileno(), 1)
                return "OK"
            self.to_child = ours.makefile("rw")
        return self.to_child.readline().strip()

    def child(self, *words):
        print(*words, file=self.to_child, flush=True)
        if words != ("quit",):
            return self.to_child.readline().strip() or "no answer"
        status = os.waitpid(self.child_pid, 0)[1]
        return f"status {status}" if status else "OK"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Driver(sys.argv[1]).serve()
