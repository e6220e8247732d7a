"""Runs the `tensormill` command for a test."""

import json
import shlex
import subprocess

import numpy as np

from harness import CLI, clean_environment


def refuse_constant(word):
    raise ValueError(f"{word} is not JSON")


class Command:
    """The command, in one directory and with one server. A `line` is a string or its words."""

    def __init__(self, address, directory, wrapper=(), **environment):
        self.directory = directory
        self._program = [*wrapper, CLI]
        self._environment = clean_environment(TENSORMILL_ADDRESS=address, **environment)

    def start(self, line, **options):
        words = shlex.split(line) if isinstance(line, str) else line
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*self._program, *words], cwd=self.directory, env=self._environment, **(pipes | options)
        )

    def run(self, line, stdin=b"", **options):
        with self.start(line, **options) as process:
            try:
                output = process.communicate(stdin, timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(line, process.returncode, *output)

    def __call__(self, line, **options):
        """What it prints. It must succeed with nothing on standard error."""
        done = self.run(line, **options)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return done.stdout.decode()

    def error(self, line, status=1, **options):
        """Its message. It must fail, print nothing else, and leave every file as it was."""
        before = self._files()
        done = self.run(line, **options)
        assert (done.returncode, done.stdout or b"") == (status, b""), done.stderr
        assert self._files() == before
        return done.stderr.decode()

    def json(self, line, **options):
        """What it prints with --json, which must be one line of strict JSON."""
        words = shlex.split(line) if isinstance(line, str) else line
        (printed,) = self([*words, "--json"], **options).removesuffix("\n").split("\n")
        return json.loads(printed, parse_constant=refuse_constant)

    def load(self, name):
        return np.load(self.directory / name)

    def result(self, line, target="out.npy", **options):
        self(f"{line} -o {target}", **options)
        return self.load("out.npy")

    def _files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}
