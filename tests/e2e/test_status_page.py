"""The status page in headless Chromium, and what other pages in that browser cannot do."""

import contextlib
import http.server
import json
import re
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest

import small_network
import tensormill
from browser import ENTER, FOREIGN_NAME, TAB, chromium
from harness import ROOT, TEST_GPU_MODULE, Server, clean_environment, fetch, free_port, wait_until
from picture_files import saved
from raw import Stub, fails, typed

MARKUP = """<img src=x onerror="document.title='run'"><script>alert(1)</script>&amp;"""
LONG_NAME = "w" * 200
# A shell would run or expand parts of this name, unless it is quoted well.
SHELL_NAME = 'it\'s "$(exit)" `x` \\ !'
ODD_PIPELINE = f"""
format_version: 2
description: {json.dumps(MARKUP)}
inputs {{
  name: {json.dumps(SHELL_NAME)} dtype: FLOAT32 shape: -1 description: {json.dumps(MARKUP)}
}}
steps {{ outputs: "{LONG_NAME}" reduce {{ op: SUM }} }}
outputs {{ name: "{LONG_NAME}" dtype: FLOAT32 }}
"""
PICTURE_AND_NUMBER = """
format_version: 2
inputs { name: "file" dtype: UINT8 shape: -1 }
inputs { name: "level" dtype: UINT8 }
steps { inputs: "file" outputs: "picture" decode {} }
steps { inputs: ["picture", "level"] map { op: GREATER } }
steps { outputs: "share" reduce { op: MEAN dtype: FLOAT32 } }
outputs { name: "share" dtype: FLOAT32 }
"""
TOP5 = '[data-key="pipeline top5"]'


@pytest.fixture(scope="module")
def running_browser(program):
    with chromium(program("chromium"), program("chromedriver")) as browser:
        yield browser


@pytest.fixture
def browser(running_browser):
    running_browser.resize(1280)
    running_browser.console()
    running_browser.requests()
    yield running_browser
    running_browser.open("about:blank")


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """A server with the bundled pipelines, a network, and the worst names that it allows."""
    models = tmp_path_factory.mktemp("page") / "models"
    small_network.write(shutil.copytree(ROOT / "pipelines", models))
    (models / f"{LONG_NAME}.txtpb").write_text(ODD_PIPELINE)
    (models / "bright.txtpb").write_text(PICTURE_AND_NUMBER)
    (models / "corrupt.onnx").write_text("no network")
    with Server("--models", models, "--memory-limit", "1GiB") as server:
        with tensormill.Client(server.address) as client:
            client.run("gallery_add", [np.ones((16, 512), np.float32)])
            client.run(LONG_NAME, [np.ones(3, np.float32)])
            for name in (MARKUP, LONG_NAME):
                client.put_resident(name, np.ones(3, np.uint8))
        yield server


@pytest.fixture
def models(tmp_path):
    (directory := tmp_path / "models").mkdir()
    shutil.copy(ROOT / "pipelines/top5.txtpb", directory)
    return directory


def visit(browser, server):
    browser.open(f"http://{server.http_address}/")
    browser.wait_for("#health", "Serving")


def open_all_details(browser):
    browser.run("for (const details of document.querySelectorAll('details')) details.open = true")


def row(browser, table, key):
    """A table's row, by the titles of its columns."""
    cells = browser.texts(f'{table} tr[data-key="{key}"] > *')
    return dict(zip(browser.texts(f"{table} thead th"), cells, strict=True))


def call_top5(server, good, bad=0):
    """Makes exactly these requests, of which the good ones take from short to long."""
    with Stub(server.address) as stub:
        for i in range(good):
            stub.run([typed([1 + i * i, 100], fill={})], pipeline="top5")
        for _ in range(bad):
            with fails("INVALID_ARGUMENT"):
                stub.run([typed([1, 2], fill={})], pipeline="top5")


def shell(command, directory, **variables):
    """Runs an example as it is, and returns the JSON that it printed or saved."""
    (file := directory / "reply.json").unlink(missing_ok=True)
    environment = clean_environment(no_proxy="*", **variables)
    options = {"cwd": directory, "env": environment, "capture_output": True, "check": True}
    printed = subprocess.run(["sh", "-c", command], **options).stdout
    return json.loads(printed or file.read_bytes())


@contextlib.contextmanager
def site(answer):
    """Serves `answer(path)`, a content type and a body, on another port. Gives its URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            kind, body = answer(self.path)
            with contextlib.suppress(ConnectionError):
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_it_shows_the_server_with_no_outside_request_and_no_error(browser, stocked):
    visit(browser, stocked)
    with tensormill.Client(stocked.address) as client:
        info = client.info()
    assert info.version in browser.text("#server")
    assert info.devices[0].description in browser.text('#devices [data-key="cpu"]')
    assert re.search(r"Host\s+\S+ [KM]iB of 1.00 GiB", browser.text("#memory"))
    assert browser.text("#health") == "Serving, 1 problem"
    assert "corrupt" in browser.text("#problems")
    assert browser.texts("summary code") == ["corrupt", "small", *info.pipelines]
    assert browser.text('[data-key="network corrupt"] .state') == "failed"
    assert browser.text('[data-key="network small"] .state') == "cpu"

    browser.click('[data-key="pipeline motion"] summary')
    assert [" ".join(text.split()) for text in browser.texts(".tensor")] == [
        "frame uint8 [-1, -1]",
        "previous uint8 [-1, -1]",
        "threshold uint8 [] optional",
        "moving bool [-1, -1]",
        "share float32 []",
    ]
    browser.wait_for("#residents", "gallery")
    gallery = row(browser, "#residents", "gallery")
    assert list(gallery.values()) == [
        "gallery", "float32 [16, 512]", "cpu", "saved", "1", "32.0 KiB",
    ]  # fmt: skip

    hosts = {url.split("/")[2] for url in browser.requests() if not url.startswith("data:")}
    assert hosts == {stocked.http_address}
    assert browser.console() == []


def test_text_from_callers_and_files_stays_text(browser, stocked):
    visit(browser, stocked)
    browser.wait_for("#residents", "gallery")
    open_all_details(browser)
    assert MARKUP in browser.texts("#residents tbody th")
    assert MARKUP in browser.texts(".about")
    assert MARKUP in browser.texts(".tensor small")
    assert browser.run("return document.querySelectorAll('body img, body script').length") == 0
    assert browser.console() == []


@pytest.mark.parametrize("width", [360, 768])
def test_nothing_sticks_out_of_a_narrow_screen(browser, stocked, width):
    browser.resize(width)
    visit(browser, stocked)
    browser.wait_for("#residents", LONG_NAME)
    open_all_details(browser)
    assert LONG_NAME in browser.text("#ops")
    overflowing = """return [...document.querySelectorAll("html, .card, td, th, pre")]
        .filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.outerHTML)"""
    assert browser.run("return innerWidth") == width
    assert browser.run(overflowing) == []


def test_every_example_runs_and_leaves_callers_state_alone(browser, stocked, program, tmp_path):
    program("curl")
    (tmp_path / "photo.jpg").write_bytes(saved(np.zeros((48, 64, 3), np.uint8), "JPEG"))
    visit(browser, stocked)
    open_all_details(browser)
    commands = browser.texts(".example pre")
    with tensormill.Client(stocked.address) as client:
        assert len(commands) == len(client.info().pipelines) + 1
        before = client.list_residents()
        for command in commands:
            reply = shell(command, tmp_path)
            assert reply.get("outputs"), f"{command} gave {reply}"
        assert [r for r in client.list_residents() if not r.name.endswith("@example")] == before
    assert "--data-binary @photo.jpg" in browser.text('[data-key="pipeline photo_input"] pre')


def histogram_quantile(server, q, op):
    """Of all of an op's requests, by Prometheus' rule."""
    pattern = rf'^tensormill_request_duration_seconds_bucket(?=.*op="{op}").*le="(.*?)".* (\S+)$'
    buckets = np.array(re.findall(pattern, server.metrics(), re.MULTILINE), float)
    bounds = np.unique(buckets[:, 0])
    counts = [buckets[buckets[:, 0] == bound, 1].sum() for bound in bounds]
    rank = q * counts[-1]
    i = np.searchsorted(counts, rank)
    return np.interp(rank, [0, *counts][i : i + 2], [0, *bounds][i : i + 2])


def seconds(text):
    number, unit = text.split()
    return float(number) * {"µs": 1e-6, "ms": 1e-3, "s": 1}[unit]


def test_rates_and_percentiles_are_those_of_the_last_minute(browser, start_server, models):
    server = start_server("--models", models)
    with tensormill.Client(server.address) as client:
        client.sum(np.ones(3))
    visit(browser, server)
    # From here on the page's clock moves only when the test moves it.
    browser.run("window.now = Date.now(); Date.now = () => ++window.now")
    call_top5(server, good=30, bad=10)
    browser.wait_for("#window", "40 requests")
    browser.run("window.now += 40_000")
    wait_until(lambda: re.search(r"last [45]\d s", browser.text("#window")), "a longer window")

    span = int(re.search(r"last (\d+) s", browser.text("#window"))[1])
    top5 = row(browser, "#ops", "top5")
    assert top5["Op or pipeline"].split() == ["top5", "10", "INVALID_ARGUMENT"]
    assert float(top5["Req/s"]) == pytest.approx(40 / span, abs=0.04)
    assert browser.text("#rate b") == top5["Req/s"]
    assert browser.text("#errors b") == top5["Errors"] == "25.0%"
    percentiles = [top5[name] for name in ("p50", "p95", "p99")]
    assert browser.texts("#latency b") == percentiles
    expected = [histogram_quantile(server, q, "top5") for q in (0.5, 0.95, 0.99)]
    assert [seconds(text) for text in percentiles] == pytest.approx(expected, rel=0.006)
    assert browser.run("return document.querySelector('#rate .line').getBBox().height") == 100
    earlier = row(browser, "#ops", "reduce")
    assert (earlier["Req/s"], earlier["Since start"]) == ("0", "1")

    browser.run("window.now += 59_000")
    wait_until(lambda: browser.text("#window").startswith("0 requests"), "the window to move on")
    assert row(browser, "#ops", "top5")["Since start"] == "40"


def test_it_counts_right_across_a_restart(browser, start_server, models):
    server = start_server("--models", models, "--http", f"127.0.0.1:{free_port()}")
    visit(browser, server)
    call_top5(server, good=2, bad=1)
    browser.wait_for("#window", "3 requests")
    server.stop()
    browser.wait_for("#health", "Unreachable")
    assert "cannot be reached" in browser.text("#problems")
    assert browser.texts(".stale #ops")

    # The page first sees the new counter of successes when it has passed the old one.
    with browser.other_tab():
        server.start()
        call_top5(server, good=9)
    browser.wait_for("#window", "restart")
    assert browser.text("#window").startswith("12 requests")
    browser.wait_for("#health", "Serving")
    assert browser.text("#problems") == ""
    assert not browser.texts(".stale")


def test_a_hidden_tab_asks_for_nothing(browser, stocked):
    visit(browser, stocked)
    browser.run("""window.changes = [];
        addEventListener("visibilitychange", () => changes.push(performance.now()), true)""")
    starts = """return performance.getEntriesByType("resource")
        .filter(({name}) => /metrics|v1/.test(name)).map(({startTime}) => startTime)"""
    with browser.other_tab():
        # A second copy of the page tells when the first would have asked again.
        visit(browser, stocked)
        wait_until(lambda: len(browser.run(starts)) > 6, "two more rounds")
    wait_until(lambda: browser.run("return changes.length") == 2, "the tab to be shown")
    hidden, shown = browser.run("return changes")
    wait_until(lambda: max(browser.run(starts)) >= shown, "the page to ask again")
    assert [start for start in browser.run(starts) if hidden < start < shown] == []


def test_a_reload_shows_up_and_does_not_disturb_the_reader(browser, start_server, models):
    server = start_server("--models", models)
    visit(browser, server)
    browser.type(f"{TOP5} summary", ENTER + TAB)
    browser.run(f"getSelection().selectAllChildren(document.querySelector('{TOP5} pre'))")
    example = browser.text(f"{TOP5} pre")

    shutil.copy(ROOT / "pipelines/motion.txtpb", models)
    (models / "top5.txtpb").write_text("format_version: 2\nmisspelt: 1\n")
    server.process.send_signal(signal.SIGHUP)
    browser.wait_for("#problems", "“top5” could not be loaded. Its earlier version serves on.")
    assert "top5.txtpb:2" in browser.text("#problems")
    assert browser.texts("summary code") == ["motion", "top5"]
    assert browser.run("return getSelection().toString()") == example != ""
    assert browser.run("return document.activeElement.dataset.copy") == "pipeline top5"

    browser.type(f"{TOP5} button", ENTER)
    browser.wait_for(f"{TOP5} button", "Copied")
    browser.devtools("Browser.grantPermissions", permissions=["clipboardReadWrite"])
    assert browser.run("return navigator.clipboard.readText()") == example


def test_a_failing_store_and_an_unused_gpu_come_with_their_causes(browser, start_server, tmp_path):
    (tmp_path / "file").touch()
    environment = {"XDG_STATE_HOME": str(tmp_path / "file")}
    # With no module named, the server looks for the GPUs of both vendors.
    server = start_server(env=environment, gpu_module="")
    visit(browser, server)
    with tensormill.Client(server.address) as client:
        reasons = client.info().unused_backends.values()
    assert reasons
    assert all(reason in browser.text("#devices") for reason in reasons)
    assert re.search("cannot be saved.\n.*Not a directory", browser.text("#problems"))


def test_a_gpu_that_is_set_aside_is_a_problem(browser, start_server, tmp_path):
    fault = tmp_path / "fault"
    env = {"TENSORMILL_TESTGPU_FAULT_FILE": str(fault)}
    server = start_server("--gpu-crash-limit", "1", env=env, gpu_module=TEST_GPU_MODULE)
    server.stop()
    fault.write_text("abort")
    with pytest.raises(RuntimeError, match="crashed while using"):
        server.start()
    server.start()
    visit(browser, server)
    assert re.search(r"testgpu:0\s+set aside", browser.text("#devices"))
    assert re.search("testgpu:0 made the server crash.*\n.*delete /", browser.text("#problems"))


def test_many_resident_tensors_are_cut_and_found_by_their_prefix(browser, start_server):
    server = start_server()
    with tensormill.Client(server.address) as client:
        for name in [f"a{i}" for i in range(200)] + ["z&#+ é", "z"]:
            client.put_resident(name, np.ones(1))
    visit(browser, server)
    browser.wait_for("#resident-count", "the first 200 of 202")
    browser.type("#prefix", "z&#+ ")
    wait_until(lambda: browser.texts("#residents tbody th") == ["z&#+ é"], "the one match")
    assert browser.text("#resident-count") == "1 of 202"


def test_it_works_under_a_proxy_s_path_and_while_the_residents_are_late(browser, stocked):
    released = threading.Event()

    def forward(path):
        path = path.split("/under/here/")[1]
        if path.startswith("v1/residents"):
            released.wait(60)
        kind = {"status.css": "text/css", "status.js": "text/javascript"}.get(path, "text/html")
        return kind, fetch(f"http://{stocked.http_address}/{path}")

    with site(forward) as proxy:
        try:
            browser.open(f"{proxy}/under/here/")
            browser.wait_for("#residents", "Waiting")
            browser.click(f"{TOP5} summary")
            assert f"{proxy}/under/here/v1/run" in browser.text(f"{TOP5} pre")
        finally:
            released.set()
        browser.wait_for("#residents", "gallery")
        assert browser.console() == []


def test_the_token_is_asked_for_and_kept_for_the_tab(browser, start_server, models, tmp_path):
    (tmp_path / "token").write_text("open-sesame\n")
    server = start_server("--models", models, "--token-file", tmp_path / "token")
    url = f"http://{server.http_address}/"
    browser.open(url)
    browser.wait_for("#login", "needs a token")
    assert browser.text("#content") == browser.text("#refusal") == ""
    browser.type("#token", "wrong" + ENTER)
    browser.wait_for("#refusal", "refused")
    browser.type("#token", " open-sesame " + ENTER)
    browser.wait_for("#health", "Serving")

    visit(browser, server)
    browser.click(f"{TOP5} summary")
    assert shell(browser.text(f"{TOP5} pre"), tmp_path, TOKEN="open-sesame").get("outputs")
    assert "open-sesame" not in browser.run("return document.documentElement.outerHTML")
    assert not any("open-sesame" in asked for asked in browser.requests())
    with browser.other_tab():
        browser.open(url)
        browser.wait_for("#login", "needs a token")

    browser.click("#forget")
    browser.open(url)
    browser.wait_for("#login", "needs a token")


def test_only_the_server_s_own_page_can_make_a_call(browser, start_server):
    server = start_server()
    port = server.http_address.rpartition(":")[2]
    url = f"http://{server.http_address}/v1/run"
    # The "=" lets a form of plain text send this as one field's name and value.
    write = {
        "id": "=",
        "inputs": [{"name": "x", "dtype": "UINT8", "shape": [1], "fill": {}}],
        "outputs": [{"name": "x", "resident": {"name": "written"}}],
    }
    body = json.dumps(write)
    post = """const [url, body, options] = arguments;
        return fetch(url, {method: "POST", body, ...options}).then((r) => r.status, () => null)"""
    submit = """const form = document.forms[0];
        [form.action, form[0].name, form[0].value] = arguments;
        form.submit()"""
    form = b'<form method="post" enctype="text/plain"><input></form>'

    with site(lambda _: ("text/html", form)) as elsewhere:
        browser.open(elsewhere)
        assert browser.run(post, url, body, {"headers": {"Content-Type": "text/plain"}}) is None
        browser.run(post, url, body, {"mode": "no-cors", "referrerPolicy": "no-referrer"})
        browser.run(submit, url, *body.split("="))
        browser.wait_for("body", '"error"')

    # To the browser this call stays within one origin, so only the name in Host gives it away.
    browser.open(f"http://{FOREIGN_NAME}:{port}/")
    assert browser.run(post, "/v1/run", body, {}) == 403
    assert server.metric("tensormill_resident_tensors") == 0

    visit(browser, server)
    assert browser.run(post, url, body, {}) == 200
    assert server.metric("tensormill_resident_tensors") == 1
