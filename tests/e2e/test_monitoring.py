"""The scrape config, alert rules and dashboard, in the real Prometheus."""

import contextlib
import json
import math
import re
import shutil
import subprocess
import urllib.error
import urllib.parse

import numpy as np
import pytest
import yaml

import small_network
import tensormill
from harness import ROOT, fetch, free_port, running, wait_until

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("folder", ["prometheus", "frigate"])
def test_configs_are_valid_and_alerts_fire_when_they_should(program, folder):
    for words in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]):
        subprocess.run([program("promtool"), *words], cwd=DEPLOY / folder, check=True)


def test_every_query_finds_a_loaded_server_s_samples(program, start_server, gpu_module, tmp_path):
    server = start_server(
        "--models", small_network.write(tmp_path / "models"), gpu_module=gpu_module
    )
    shutil.copy(DEPLOY / "prometheus/alerts.yml", tmp_path)
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "200ms"
    config["scrape_configs"][0]["static_configs"] = [{"targets": [server.metrics_address]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    panels = json.loads((DEPLOY / "grafana/dashboards/tensormill.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "1m") for p in panels for t in p["targets"]]
    queries += set(re.findall(r"tensormill_\w+", (tmp_path / "alerts.yml").read_text()))
    assert len(queries) > 12
    port = free_port()

    def answered(query):
        client.sum(np.ones(1000, np.float32))
        small_network.call(client)
        with pytest.raises(tensormill.InvalidArgumentError):
            client.sum([1], axis=3)
        # Prometheus answers 503 while it starts.
        with contextlib.suppress(urllib.error.HTTPError):
            url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(query)}"
            samples = json.loads(fetch(url))["data"]["result"]
            return any(math.isfinite(float(sample["value"][1])) for sample in samples)

    command = [program("prometheus"), f"--config.file={tmp_path}/prometheus.yml"]
    command += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address=127.0.0.1:{port}"]
    with running(command, port), tensormill.Client(server.address) as client:
        for query in queries:
            wait_until(lambda query=query: answered(query), query, 60)
