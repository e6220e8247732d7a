"""The Kubernetes manifests and compose files, against their schemas and the programs' flags."""

import json
import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.prometheus_operator.v1 import ServiceMonitor

from deployments import write_frigate_compose
from harness import ROOT
from raw import Stub, fails
from state import put


def kustomize(program, overlay):
    command = [program("kubectl"), "kustomize", ROOT / "deploy/kubernetes" / overlay]
    return {item["kind"]: item for item in yaml.safe_load_all(subprocess.check_output(command))}


def compose(program, *files, **variables):
    command = [program("docker-compose"), *(f"--file={ROOT / file}" for file in files)]
    environment = os.environ | {"RENDER_GROUP": "105", "MODELS": "./pipelines"} | variables
    text = subprocess.check_output([*command, "config", "--format=json"], env=environment)
    services = json.loads(text)["services"]
    targets = re.findall(r" AS (\S+)", (ROOT / "Dockerfile").read_text())
    for service in services.values():
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        if "build" in service:
            assert service["build"]["context"] == str(ROOT)
            assert service["build"]["target"] in targets
            assert service["read_only"]
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or os.path.exists(volume["source"])
    return services


@pytest.mark.parametrize("overlay", ["base", "amd", "nvidia", "models", "monitored", "sidecar"])
def test_manifests_fit_their_schemas(program, overlay):
    items = kustomize(program, overlay)
    assert items
    for kind, item in items.items():
        if kind == "ServiceMonitor":
            kept = ServiceMonitor.model_validate(item).model_dump(by_alias=True, exclude_unset=True)
            assert kept == item
        else:
            kubernetes_validate.validate(item, "1.34", strict=True)


def test_the_monitor_and_the_budget_select_the_replicas(program):
    items = kustomize(program, "monitored")
    pod_labels = items["Deployment"]["spec"]["template"]["metadata"]["labels"]
    service, monitor = items["Service"], items["ServiceMonitor"]["spec"]
    assert service["spec"]["selector"] == pod_labels
    assert items["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == pod_labels
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_replicas_are_closed_until_the_operator_opens_them(program):
    items = kustomize(program, "base")
    template, policy = items["Deployment"]["spec"]["template"], items["NetworkPolicy"]["spec"]
    assert policy["podSelector"]["matchLabels"] == template["metadata"]["labels"]
    [rule] = policy["ingress"]
    assert rule["from"] == [{"podSelector": {"matchLabels": {"tensormill/caller": "true"}}}]
    [container] = template["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    [volume] = [volume for volume in template["spec"]["volumes"] if "secret" in volume]
    assert not volume["secret"].get("optional")
    assert {
        "name": "TENSORMILL_TOKEN_FILE",
        "value": f"{mounts[volume['name']]}/token",
    } in container["env"]


def test_the_server_takes_the_deployment_s_flags(program, start_server):
    [container] = kustomize(program, "base")["Deployment"]["spec"]["template"]["spec"]["containers"]
    flags = [word.replace("0.0.0.0:50051", "127.0.0.1:0") for word in container["args"]]
    server = start_server(*flags)
    assert server.log.count("listening on 127.0.0.1") == 2
    with Stub(server.address) as stub, fails("RESOURCE_EXHAUSTED", "resident limit is 0"):
        put(stub, "state", [1])
    server.process.kill()
    server.process.wait()


def test_replicas_serve_the_claim_that_they_mount(program):
    pod = kustomize(program, "models")["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [claim] = [volume for volume in pod["volumes"] if "persistentVolumeClaim" in volume]
    [mount] = [mount for mount in container["volumeMounts"] if mount["name"] == claim["name"]]
    assert mount["readOnly"]
    assert {"name": "TENSORMILL_MODELS", "value": mount["mountPath"]} in container["env"]


@pytest.mark.parametrize(
    ("overrides", "target"),
    [
        ([], "cpu"),
        (["deploy/compose.amd.yml"], "rocm"),
        (["deploy/compose.nvidia.yml"], "cuda"),
        (["deploy/compose.vulkan.yml"], "vulkan"),
    ],
)
def test_compose_files(program, overrides, target):
    services = compose(program, "docker-compose.yml", *overrides)
    assert set(services) == {"tensormill", "prometheus", "grafana"}
    assert services["tensormill"]["build"]["target"] == target
    [store] = re.findall(r"TENSORMILL_STATE_DIR=(\S+)", (ROOT / "Dockerfile").read_text())
    assert store in [volume["target"] for volume in services["tensormill"]["volumes"]]


def test_compose_serves_a_folder_of_networks_on_a_gpu(program):
    overrides = ["deploy/compose.models.yml", "deploy/compose.vulkan.yml"]
    service = compose(program, "docker-compose.yml", *overrides)["tensormill"]
    mounts = {volume["target"]: volume for volume in service["volumes"]}
    models = mounts.pop(service["environment"]["TENSORMILL_MODELS"])
    assert (models["source"], models["read_only"]) == (str(ROOT / "pipelines"), True)
    assert set(mounts) == {"/run/tensormill", "/var/lib/tensormill"}
    assert [device["source"] for device in service["devices"]] == ["/dev/dri"]
    assert service["group_add"] == ["105"]


def test_compose_passes_on_only_the_amd_settings_that_are_set(program):
    def settings(**variables):
        files = ["docker-compose.yml", "deploy/compose.amd.yml"]
        service = compose(program, *files, **variables)["tensormill"]
        both = service["environment"] | service["build"].get("args", {})
        return {name: both[name] for name in given if both.get(name) is not None}

    given = {"HSA_OVERRIDE_GFX_VERSION": "11.0.0", "ROCR_VISIBLE_DEVICES": "1"}
    given |= {"HIP_SUITE": "experimental", "HIP_TARGETS": "gfx1201;gfx1036"}
    assert settings(**given) == given
    assert settings() == {}


def test_the_frigate_page_s_compose_file(program, tmp_path):
    services = compose(program, write_frigate_compose(tmp_path))
    mounts = {
        name: {volume["target"]: volume["source"] for volume in service["volumes"]}
        for name, service in services.items()
    }
    assert mounts["frigate"]["/dev/shm"] == mounts["tensormill"]["/dev/shm"]
    assert mounts["frigate"]["/tmp/cache"] == mounts["tensormill-frigate"]["/tmp/cache"]
