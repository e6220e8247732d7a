"""Runs the examples of a manual: this tree's, or an earlier release's."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tensormill
from command import Command
from harness import clean_environment, code_blocks
from raw import Stub, array, request

DEFAULT_ADDRESS = "127.0.0.1:50051"

# For each page whose first Python example asserts nothing: a line to add, and what is then printed.
PRINTING_EXAMPLES = [
    ("README.md", "print((mask == logits.argmax(0)).all())", "True\n"),
    ("client/python/README.md", "print((classes == scores.argmax(1)).all())", "True\n"),
    ("docs/kserve.md", "", "[1 0]\n"),
]


def python(*arguments, **environment):
    """What a Python program prints. If it fails, CalledProcessError has its `stderr`."""
    command = [sys.executable, *arguments]
    options = {"env": clean_environment(**environment), "timeout": 120, "text": True}
    done = subprocess.run(command, capture_output=True, **options)
    sys.stderr.write(done.stderr)
    done.check_returncode()
    return done.stdout


@dataclass(frozen=True)
class Manual:
    """The manual of the source tree at `root`. Each `check_` method asserts an example's result."""

    root: Path

    def examples(self, page, language, section=""):
        return code_blocks(self.root / page, language, section)

    def example(self, page, language, server=None, containing=""):
        """The first that has `containing` in it, with `server` in place of the default one."""
        found = next(block for block in self.examples(page, language) if containing in block)
        return found.replace(DEFAULT_ADDRESS, server.tcp_address) if server else found

    def cpp_program(self):
        """The page's later examples continue its first, so they go at the end of its `main`."""
        first, *later = self.examples("docs/cpp.md", "cpp")
        return first.removesuffix("}\n") + "".join(later) + "}\n"

    def check_grpcurl(self, server, page="README.md"):
        command = self.example(page, "sh", server, containing="grpcurl")
        reply = json.loads(subprocess.check_output(command, shell=True, timeout=60))
        assert reply["outputs"][0]["values"]["floats"] == [6, 15]

    def check_go(self, server):
        script = self.root / "client/examples/go/run.sh"
        assert subprocess.check_output([script, server.tcp_address], timeout=600) == b"[6 15]\n"

    def check_api_request(self, server, make_segment):
        logits = np.random.default_rng(0).random((21, 512, 512), np.float32)
        text = self.example("docs/api.md", "json")
        text = text.replace("tensormill-logits", make_segment(logits).name)
        with Stub(server.address) as stub, tensormill.Client(server.address) as client:
            for _ in range(2):
                mask = array(stub.unary(request(**json.loads(text))).outputs[0])
            np.testing.assert_array_equal(mask, logits.argmax(0))
            areas = client.get_resident("areas")
        np.testing.assert_array_equal(areas, 2 * np.bincount(mask.ravel()))

    def check_command_lines(self, server, directory):
        """Returns how many there were. `server` must have no resident tensors yet."""
        np.save(directory / "x.npy", np.float32([[1, 2, 3], [6, 5, 4]]))
        np.save(directory / "points.npy", [[0, 1], [1, 2], [0, 1]])
        (directory / "rows.json").write_text(self.example("docs/cli.md", "json"))
        transcript = "".join(self.examples("docs/cli.md", "console"))
        examples = re.findall(r"^\$ tensormill (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
        for line, shown in examples:
            done = Command(server.address, directory).run(line)
            assert (done.stdout + done.stderr).decode().split() == shown.split(), line
            assert done.returncode == (1 if shown.startswith("tensormill: ") else 0), line
        assert np.load(directory / "indices.npy").tolist() == [2, 0]
        assert np.load(directory / "sums.npy").tolist() == [6, 15]
        return len(examples)

    def background_distances(self, start_server, directory):
        """What the pipelines page's file gives for two frames of level 100 and two of 200."""
        (directory / "background.txtpb").write_text(self.example("docs/pipelines.md", "textproto"))
        frames = [np.full((576, 768), level, np.uint8) for level in (100, 100, 200, 200)]
        with tensormill.Client(start_server("--models", directory).address) as client:
            return [client.run("background", {"frame": x})["distance"] for x in frames]
