"""A broker process with an empty data directory, and the load that `weir bench` puts on it."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
LISTENERS = ("mqtt", "amqp", "http")
# The default is half of the machine's memory, which would take too long to exceed.
MEMORY_BUDGET = 256 << 20
# Any setting or login in the environment would reach the broker and its clients.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("WEIR_")}


@dataclass
class LoadResult:
    confirmed: int
    per_second: int
    # Why `weir bench` failed: a refusal, or a message that was changed or did not arrive.
    error: str | None


class Load:
    """A run of `weir bench` that has begun."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=ENVIRONMENT, stdout=pipe, stderr=pipe, text=True)

    def result(self) -> LoadResult:
        output, errors = self.process.communicate()
        # It prints no figures if it fails before the first confirm.
        figures = json.loads(output or "{}")
        error = (errors.strip() or f"exit status {self.process.returncode}") if self.process.returncode else None
        return LoadResult(figures.get("confirmed", 0), figures.get("delivered_per_second", 0), error)


@dataclass
class Broker:
    program: Path
    ports: dict[str, int]
    pid: int
    data: Path

    def start_load(self, protocol: str, options: str) -> Load:
        url = f"{protocol}://{HOST}:{self.ports[protocol]}"
        return Load([str(self.program), "bench", url, "--json", *options.split()])

    def process_figure(self, file: str, name: str) -> int:
        (figure,) = re.findall(rf"^{name}:\s+(\d+)", Path(f"/proc/{self.pid}/{file}").read_text(), re.MULTILINE)
        return int(figure)

    def api(self, path: str, body: object = None, method: str = "POST") -> Any:
        """A GET, or else `method` if there is a body."""
        connection = HTTPConnection(HOST, self.ports["http"], timeout=60)
        if body is None:
            connection.request("GET", f"/api/v1/{path}")
        else:
            connection.request(method, f"/api/v1/{path}", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = json.loads(response.read() or "null")
        connection.close()
        if response.status >= 400:
            raise RuntimeError(f"{path}: {reply['error']['message']}")
        return reply


@contextmanager
def running_broker(program: Path, directory: Path | None = None) -> Iterator[Broker]:
    """Its files are in `directory`, or else in one that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="weir-neighbours-") as temporary:
        home = directory or Path(temporary)
        listeners = {name: f"{HOST}:0" for name in LISTENERS}
        config = {"listeners": listeners, "limits": {"max_memory": f"{MEMORY_BUDGET >> 20}MiB"}}
        Path(home, "config.yaml").write_text(json.dumps(config))
        command, log = [str(program), "serve", "--config", "config.yaml"], Path(home, "log")
        with (
            log.open("w") as errors,
            subprocess.Popen(command, cwd=home, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            try:
                assert process.stdout is not None
                # Each line reads "mqtt listening on 127.0.0.1:1883".
                banner = [process.stdout.readline().decode() for _ in LISTENERS]
                if not all(banner):
                    raise RuntimeError(f"the broker did not start:\n{log.read_text()}")
                ports = {line.split()[0]: int(line.rpartition(":")[2]) for line in banner}
                yield Broker(program, ports, process.pid, Path(home, "data"))
            finally:
                process.kill()
