"""Drives headless Chromium through the few WebDriver calls that the tests need."""

import contextlib
import json
import tempfile
import urllib.error
import urllib.request

from harness import free_port, running, wait_until

# The one name that resolves, as a name does whose owner points it at the loopback address.
FOREIGN_NAME = "elsewhere.test"
ENTER, TAB = "\ue007", "\ue004"

FLAGS = [
    "--headless",
    # The sandbox needs privileges that a container lacks.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {FOREIGN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def _send(method, url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=120) as reply:
            return json.load(reply)["value"]
    except urllib.error.HTTPError as error:
        raise RuntimeError(json.load(error)["value"]["message"]) from None


class Browser:
    """One tab. Elements are named by CSS selectors."""

    def __init__(self, url):
        self._url = url

    def _post(self, path, **body):
        return _send("POST", f"{self._url}/{path}", body)

    def _element(self, selector):
        [reference] = self._post("element", using="css selector", value=selector).values()
        return f"element/{reference}"

    def open(self, url):
        self._post("url", url=url)

    def run(self, script, *arguments):
        """Runs the body of a function in the page. A promise that it returns is awaited."""
        return self._post("execute/sync", script=script, args=arguments)

    def devtools(self, command, **parameters):
        return self._post("goog/cdp/execute", cmd=command, params=parameters)

    def click(self, selector):
        self._post(f"{self._element(selector)}/click")

    def type(self, selector, keys):
        self._post(f"{self._element(selector)}/value", text=keys)

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **size)

    def texts(self, selector):
        """The text of each match that is displayed."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility()).map((node) => node.innerText)"""
        return self.run(script, selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def wait_for(self, selector, words):
        wait_until(lambda: words in self.text(selector), f"{words!r} in {selector}")

    @contextlib.contextmanager
    def other_tab(self):
        """Hides this tab behind a new one, to which all calls go until the block ends."""
        first = _send("GET", f"{self._url}/window")
        self._post("window", handle=self._post("window/new", type="tab")["handle"])
        try:
            yield
        finally:
            _send("DELETE", f"{self._url}/window")
            self._post("window", handle=first)

    def console(self):
        """Warnings and errors since the last call, failed requests and policy violations too."""
        return [entry["message"] for entry in self._post("se/log", type="browser")]

    def requests(self):
        """The URLs that pages have asked for since the last call."""
        entries = self._post("se/log", type="performance")
        events = [json.loads(entry["message"])["message"] for entry in entries]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]


@contextlib.contextmanager
def chromium(program, driver):
    """Gives a Browser, from the paths of Chromium and of its chromedriver."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        running([driver, f"--port={port}", "--silent"], port),
    ):
        options = {
            "goog:chromeOptions": {
                "binary": program,
                "args": [*FLAGS, f"--user-data-dir={profile}"],
                "prefs": {"session.restore_on_startup": 4, "session.startup_urls": ["about:blank"]},
            },
            "goog:loggingPrefs": {"browser": "WARNING", "performance": "ALL"},
        }
        url = f"http://127.0.0.1:{port}/session"
        url += "/" + _send("POST", url, {"capabilities": {"alwaysMatch": options}})["sessionId"]
        try:
            yield Browser(url)
        finally:
            _send("DELETE", url)
