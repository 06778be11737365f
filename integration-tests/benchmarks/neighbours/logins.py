#!/usr/bin/env python3
"""Measures a fleet that logs in all at once, and what a connected client feels. docs/performance.md has the method."""

import argparse
import hashlib
import json
import multiprocessing
import os
import resource
import socket
import struct
import sys
import tempfile
import time
from base64 import b64encode
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from broker import running_broker
from clients import connect, publish, read

DEVICES = 10_000
MOST_SECONDS = 5.0
MOST_SLOWDOWN = 2.0
CONNACK = b"\x20\x02\0\0"


def mosquitto_hash(password: str, iterations: int) -> str:
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, iterations)
    return f"$7${iterations}${b64encode(salt).decode()}${b64encode(digest).decode()}"


def send_connect(port: int, number: int) -> socket.socket:
    """The device's name is also its client id and its password."""
    name, connection = f"device-{number}".encode(), connect(port)
    body = b"\0\x04MQTT\x04\xc2\0\0" + (struct.pack(">H", len(name)) + name) * 3
    connection.sendall(bytes([0x10, len(body)]) + body)
    return connection


def check_connack(connection: socket.socket) -> None:
    if read(connection, len(CONNACK)) != CONNACK:
        raise ConnectionError("a device was refused")


def log_all_in(port: int) -> float:
    """Returns the seconds until the last device is in. They stand for other machines, so they yield the cores."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    start = time.monotonic()
    connections = [send_connect(port, number) for number in range(1, DEVICES + 1)]
    for connection in connections:
        check_connack(connection)
        # It stays open until the process ends.
        connection.detach()
    return time.monotonic() - start


def time_publish(connection: socket.socket) -> float:
    time.sleep(0.001)
    start = time.monotonic()
    publish(connection, "probe", b"reading")
    return time.monotonic() - start


def p99(seconds: list[float]) -> float:
    return quantiles(seconds, n=100)[-1]


def measure(program: Path, users: list[dict[str, object]], bystander: socket.socket) -> tuple[float, ...]:
    """The seconds for the start and the logins, a client's p99 before and during them, and the bystander's during."""
    with tempfile.TemporaryDirectory(prefix="weir-logins-") as home:
        with running_broker(program, Path(home)) as broker:
            broker.api("apply", {"document": json.dumps({"users": users}), "force": True})
        start = time.monotonic()
        with running_broker(program, Path(home)) as broker:
            start_seconds, port = time.monotonic() - start, broker.ports["mqtt"]
            with send_connect(port, 0) as probe, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                check_connack(probe)
                usual, during, beside = [time_publish(probe) for _ in range(1000)], [], []
                fleet = pool.submit(log_all_in, port)
                while not fleet.done():
                    during.append(time_publish(probe))
                    beside.append(time_publish(bystander))
                return start_seconds + fleet.result(), p99(usual), p99(during), p99(beside)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", type=Path, help="a release build of weir")
    parser.add_argument("--rounds", type=int, default=5, help="measurements (default: 5)")
    parser.add_argument("--iterations", type=int, default=101, help="of PBKDF2 (default: 101, as in Mosquitto 2.0)")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rules = [{"allow": "publish", "topics": ["probe"]}]
    users: list[dict[str, object]] = [
        {"name": name, "password_hash": mosquitto_hash(name, arguments.iterations), "permissions": rules}
        for name in (f"device-{number}" for number in range(DEVICES + 1))
    ]
    program = arguments.weir.resolve()
    # A client of another, idle broker shows what the machine itself adds.
    with tempfile.TemporaryDirectory(prefix="weir-logins-") as home, running_broker(program, Path(home)) as idle:
        with send_connect(idle.ports["mqtt"], 0) as bystander:
            check_connack(bystander)
            rounds = [measure(program, users, bystander) for _ in range(arguments.rounds)]
    seconds, usual, during, beside = (median(side) for side in zip(*rounds))
    print(f"{DEVICES:,} devices are in {seconds:.2f} s after the start")
    print(f"a connected client's p99: usually {usual * 1000:.2f} ms, and meanwhile {during * 1000:.2f} ms")
    print(f"that of an idle broker's client meanwhile: {beside * 1000:.2f} ms")
    has_failed = seconds > MOST_SECONDS or during > MOST_SLOWDOWN * usual
    print("Failed." if has_failed else "Passed.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
