#!/usr/bin/env python3
"""Measures a policy on many queues, and a start with many users. docs/performance.md has the method."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from broker import ENVIRONMENT, HOST, LISTENERS, Broker, running_broker

QUEUES = 10_000
USERS = 100_000
MOST_SECONDS = 2.0
MOST_WAIT_SECONDS = 0.1
HASH = "$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHRzYWx0c2FsdA$" + "A" * 43


def publish_until(broker: Broker, done: threading.Event, waits: list[float]) -> None:
    while not done.is_set():
        start = time.monotonic()
        broker.api("queues/jobs.0/messages", {"body": "job"})
        waits.append(time.monotonic() - start)


def measure_policy(program: Path) -> tuple[float, float]:
    """The seconds until the policy is in effect and on disk, and the longest wait of a publisher meanwhile."""
    with running_broker(program) as broker:
        names = [f"jobs.{number}" for number in range(QUEUES)]
        broker.api("apply", {"document": json.dumps({"queues": [{"name": name} for name in names]})})
        for name in names:
            broker.api(f"queues/{name}/messages", {"body": "job"})
        done, waits = threading.Event(), list[float]()
        publisher = threading.Thread(target=publish_until, args=(broker, done, waits))
        publisher.start()
        policy = {"pattern": "jobs.*", "settings": {"message_ttl": "1h", "dead_letter_exchange": "failed"}}
        start = time.monotonic()
        matched = broker.api("policies/jobs", policy, method="PUT")["queues"]
        seconds = time.monotonic() - start
        done.set()
        publisher.join()
        if matched != QUEUES or broker.api(f"queues/{names[-1]}")["settings"]["message_ttl"] != "1h":
            raise RuntimeError("the policy is not in effect")
        return seconds, max(waits)


def time_start(program: Path, home: str, config: str, variables: dict[str, str]) -> float:
    command, start = [str(program), "serve", "--config", config], time.monotonic()
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, cwd=home, env=ENVIRONMENT | variables, stdout=pipe, stderr=quiet) as process:
        assert process.stdout is not None
        if not process.stdout.readline():
            raise RuntimeError("the broker did not start")
        seconds = time.monotonic() - start
        process.terminate()
    return seconds


def measure_starts(program: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="weir-metadata-") as home:
        listeners = "listeners:\n" + "".join(f"  {name}: {HOST}:0\n" for name in LISTENERS)
        role = "roles: [{ name: device, permissions: [{ allow: publish, topics: ['data/{user}/#'] }] }]\n"
        users = "".join(f'- name: device-{n}\n  password_hash: "{HASH}"\n  roles: [device]\n' for n in range(USERS))
        Path(home, "users.yaml").write_text(f"{listeners}{role}users:\n{users}")
        starts = {
            "a first start from the file": time_start(program, home, "users.yaml", {}),
            "a restart with that file": time_start(program, home, "users.yaml", {}),
            "the same with a variable set": time_start(program, home, "users.yaml", {"WEIR_LOG__LEVEL": "info"}),
        }
    with tempfile.TemporaryDirectory(prefix="weir-metadata-") as home:
        with running_broker(program, Path(home)) as broker:
            broker.api("apply", {"document": f"{role}users:\n{users}", "force": True})
        starts["a restart with stored users only"] = time_start(program, home, "config.yaml", {})
    return starts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", type=Path, help="a release build of weir")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each kind (default: 3)")
    arguments = parser.parse_args()
    program = arguments.weir.resolve()

    seconds, wait = (median(side) for side in zip(*(measure_policy(program) for _ in range(arguments.rounds))))
    print(f"a policy on {QUEUES:,} queues: {seconds:.2f} s, and a publisher's longest wait {wait * 1000:.0f} ms")
    has_failed = seconds > MOST_SECONDS or wait > MOST_WAIT_SECONDS
    rounds = [measure_starts(program) for _ in range(arguments.rounds)]
    for kind in rounds[0]:
        seconds = median(starts[kind] for starts in rounds)
        print(f"{USERS:,} users, {kind}: {seconds:.2f} s")
        has_failed |= seconds > MOST_SECONDS
    print("Failed." if has_failed else "Passed.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
