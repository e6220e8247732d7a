"""Camera health and motion heatmaps, from the frames of an unmodified Frigate."""

import argparse
import dataclasses
import functools
import logging
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensormill
from tensormill.frigate.settings import SETTINGS, Thresholds, by_camera, parse_override, parse_value

try:
    import zmq

    from tensormill.frigate.api import Api
    from tensormill.frigate.feed import Feed
    from tensormill.frigate.monitor import Monitor, Settings
    from tensormill.frigate.web import make_server
except ModuleNotFoundError as error:
    sys.exit(f"tensormill-frigate: {error}; install the package as tensormill[frigate]")

_SEE = "see docs/frigate.md"


def _explaining(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """So that argparse shows the message of a ValueError."""

    def parsed(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return parsed


def _positive(text: str) -> float:
    if not (number := float(text)) > 0:
        raise ValueError
    return number


def _host_and_port(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"([^:]+):(\d+)", text)) or int(parts[2]) > 65535:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected HOST:PORT")
    return parts[1], int(parts[2])


def _url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise argparse.ArgumentTypeError("expected a URL that starts with http:// or https://")
    return text


_positive.__name__ = "positive number"  # For argparse.


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tensormill-frigate",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--version", action="version", version=f"%(prog)s {tensormill.__version__}")
    add("--address", help="Tensormill's, as unix:PATH; by default as for every client")
    add("--token-file", type=Path, help="for a server that has one")
    add("--frigate-url", type=_url, default="http://127.0.0.1:5000", help="of its internal API")
    add("--frigate-socket", default="ipc:///tmp/cache/proxy_sub", help="where it announces frames")
    add("--listen", type=_host_and_port, default="127.0.0.1:9465", help="for metrics and heatmaps")
    add("--heatmaps", type=Path, default="heatmaps", help="the directory that they are saved in")
    add("--save-seconds", type=_positive, default=60, help="between savings, besides that at exit")
    add("--half-life-hours", type=_positive, default=24, help="of heat; inf keeps it for good")
    for setting, field in zip(SETTINGS, dataclasses.fields(Thresholds), strict=True):
        parse = _explaining(functools.partial(parse_value, setting))
        if setting != "ignore":
            add(f"--{setting}", type=parse, default=field.default, metavar="N", help=_SEE)
        else:
            add("--ignore", type=parse, action="extend", default=[], metavar="STATES", help=_SEE)
    add(
        "--camera",
        type=_explaining(parse_override),
        action="append",
        default=[],
        metavar="NAME:SETTING=VALUE",
        help="one of the seven flags above, for one camera: doorbell:ignore=stale",
    )
    return parser.parse_args()


def main() -> None:
    flags = _parse()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    flags.ignore = frozenset(flags.ignore)
    common = Thresholds(*(getattr(flags, f.name) for f in dataclasses.fields(Thresholds)))
    half_life, own = flags.half_life_hours * 3600, by_camera(common, flags.camera)
    settings = Settings(flags.heatmaps, flags.save_seconds, half_life, common, own)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    doing = f"write to {flags.heatmaps}"
    try:
        os.makedirs(flags.heatmaps, exist_ok=True)
        tempfile.TemporaryFile(dir=flags.heatmaps).close()
        doing = f"use {flags.frigate_socket}"
        feed = Feed(flags.frigate_socket)
        doing = "use the server's address and token"
        token = flags.token_file and flags.token_file.read_text("utf-8", "replace")
        # Its own tensors are small or rare, so spare segments would only hold memory.
        client = tensormill.Client(flags.address, timeout=5, shared_memory=False, token=token)
        monitor = Monitor(client, Api(flags.frigate_url), feed, settings)
        doing = "listen on {}:{}".format(*flags.listen)
        pages = make_server(flags.listen[0], flags.listen[1], monitor)
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        logging.info("serving on http://%s:%d", *pages.server_address[:2])
        doing = "read a heatmap"
        monitor.run(stop)
    except (OSError, zmq.ZMQError, tensormill.TensormillError) as error:
        sys.exit(f"tensormill-frigate: cannot {doing}: {error}")


if __name__ == "__main__":
    main()
