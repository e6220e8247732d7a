"""The deployments that deploy/ and the manual describe. Bubblewrap stands in for the engine."""

import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness import ROOT, wait_until


@dataclass
class Deployment:
    """render_group: the host's group for its GPUs, which the operator has put in the file."""

    read_only: bool
    writable: list[str]
    groups: list[int]
    render_group: int
    environment: dict[str, str]
    flags: list[str]
    secret_files: tuple[str, ...] = ()

    def log_of_start(self, root, image, shown, settings):
        """The log until the server is ready or has ended. `shown` maps mounts to their sources."""
        for path in self.secret_files:
            (root / path[1:]).parent.mkdir(exist_ok=True)
            (root / path[1:]).write_text("0123456789abcdef" * 4)
        for path, source in shown.items():
            (root / path[1:]).parent.mkdir(exist_ok=True)
            (root / path[1:]).mkdir() if source.is_dir() else (root / path[1:]).touch()
        command = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent"]
        command += ["--ro-bind" if self.read_only else "--bind", root, "/"]
        command += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        for path in self.writable:
            command += ["--perms", "1777", "--tmpfs", path]
        for path, source in shown.items():
            command += ["--bind", source, path]
        user, group = image["User"].split(":")
        # Engines leave core dumps unlimited, which makes HIP 7 abort on a queue's error.
        command += ["prlimit", "--core=unlimited"]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--bounding-set=-all"]
        command += ["--groups=" + ",".join(map(str, self.groups)), "env", "-i", *image["Env"]]
        command += [f"{name}={value}" for name, value in (self.environment | settings).items()]
        command += [*image["Entrypoint"], *self.flags]
        with (
            tempfile.NamedTemporaryFile() as file,
            subprocess.Popen(command, stdout=file, stderr=file, process_group=0) as process,
        ):
            log = Path(file.name)
            try:
                wait_until(
                    lambda: process.poll() is not None or " ready\n" in log.read_text(),
                    "the server to start",
                    300,
                )
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                print(log.read_text())
            return "".join(log.read_text().partition(" ready\n")[:2])


def _load(path):
    return yaml.safe_load((ROOT / path).read_text())


def write_frigate_compose(directory):
    """Writes the Compose file that the companion's manual shows, and gives its path."""
    page = (ROOT / "docs/frigate.md").read_text()
    own = yaml.safe_load(re.search(r"```yaml\n(.*?) *```", page, re.DOTALL)[1])
    own["services"]["frigate"]["image"] = "frigate"
    own["include"] = [own["include"][0].replace("tensormill", str(ROOT), 1)]
    (path := directory / "compose.yml").write_text(yaml.safe_dump(own))
    return path


def compose_amd():
    base = _load("docker-compose.yml")["services"]["tensormill"]
    amd = _load("deploy/compose.amd.yml")["services"]["tensormill"]
    numbers = {"video": 44, "${RENDER_GROUP": 105}
    return Deployment(
        read_only=(base | amd)["read_only"],
        writable=[volume.split(":")[1] for volume in base["volumes"]] + amd["tmpfs"],
        groups=[numbers[group.partition(":")[0]] for group in amd["group_add"]],
        render_group=105,
        environment=base["environment"],
        flags=[],
    )


def kubernetes_amd():
    deployment = _load("deploy/kubernetes/base/deployment.yaml")
    [patch] = _load("deploy/kubernetes/amd/kustomization.yaml")["patches"]
    for change in yaml.safe_load(patch["patch"]):
        assert change["op"] == "add"
        *way, last = change["path"].split("/")[1:]
        place = deployment
        for key in way:
            place = place[int(key) if key.isdigit() else key]
        place.append(change["value"]) if last == "-" else place.update({last: change["value"]})
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    empty = [volume["name"] for volume in pod["volumes"] if "emptyDir" in volume]
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    groups = pod["securityContext"]["supplementalGroups"]
    return Deployment(
        read_only=container["securityContext"]["readOnlyRootFilesystem"],
        writable=[m["mountPath"] for m in container["volumeMounts"] if m["name"] in empty],
        groups=groups,
        render_group=groups[-1],
        environment=environment,
        flags=container["args"],
        secret_files=(environment["TENSORMILL_TOKEN_FILE"],),
    )
