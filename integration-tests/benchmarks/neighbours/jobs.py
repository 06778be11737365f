#!/usr/bin/env python3
"""Measures fairness keys and cancelling with deep backlogs. See docs/performance.md."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import clients
from broker import Broker, LoadResult, running_broker

QUEUE = "$queue/bench"
KEYS = "--fairness-keys 100000"
SMALL = b"the small tenant's job"
LATEST_PLACE = 3
MOST_MEMORY_MIB = 128
LEAST_KEYED_RATE = 0.7
SLOWEST_CANCEL = 1.5
CANCELS = 300


def bench(broker: Broker, options: str) -> LoadResult:
    result = broker.start_load("amqp", f"--timeout 60s {options}").result()
    if result.error:
        raise RuntimeError(result.error)
    return result


def peak_mib(broker: Broker) -> int:
    return broker.process_figure("status", "VmHWM") >> 10


def small_tenant(program: Path) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        with running_broker(program, Path(directory)) as broker:
            bench(broker, "--consumers 0 --messages 1000000 --fairness-keys 1")
            clients.publish_v5(clients.log_in_v5(broker.ports["mqtt"]), QUEUE, {"fairness-key": "small"}, SMALL)
        with running_broker(program, Path(directory)) as broker:
            start = time.perf_counter()
            worker = clients.subscribe(broker.ports["mqtt"], "worker", f"{QUEUE}/#", persistent=False, qos=0)
            place = next(place for place in range(1, sys.maxsize) if clients.read_packet(worker).endswith(SMALL))
            ms = 1000 * (time.perf_counter() - start)
    print(f"behind 1 million jobs, after a crash: delivery number {place}, {ms:.0f} ms after the worker joined")
    return place <= LATEST_PLACE


def backlog(program: Path) -> bool:
    rates, peaks = [], []
    for keys in ("", KEYS):
        with running_broker(program) as broker:
            bench(broker, f"--consumers 0 --messages 10000000 --size 64 {keys}")
            rates.append(bench(broker, "--publishers 0 --messages 10000000 --size 64").per_second)
            peaks.append(peak_mib(broker))
    print(f"draining 10 million jobs: {rates[1]:,} a second with 100,000 keys, and {rates[0]:,} with none")
    print(f"  peak memory: {peaks[1]} MiB and {peaks[0]} MiB")
    return peaks[1] <= MOST_MEMORY_MIB


def live(program: Path) -> bool:
    def rate(keys: str) -> int:
        with running_broker(program) as broker:
            return bench(broker, f"--duration 4s {keys}").per_second

    rounds = [(rate(KEYS), rate("")) for _ in range(5)]
    ratio, keyed = median(keyed / plain for keyed, plain in rounds), median(keyed for keyed, _ in rounds)
    print(f"live traffic with 100,000 keys: {keyed:,.0f} a second, {ratio:.2f} of the rate with none")
    return ratio >= LEAST_KEYED_RATE


def cancelling(program: Path) -> bool:
    def options(number: int) -> dict[str, str]:
        return {"cancel-id": f"job-{number}", "delay": "24h"}

    with running_broker(program) as broker:
        connection, sizes = clients.log_in_v5(broker.ports["mqtt"]), {"$queue/few": 5, "$queue/many": 5_000_000}
        for queue, size in sizes.items():
            for first in range(0, size, 10_000):
                batch = range(first, min(first + 10_000, size))
                connection.sendall(b"".join(clients.publish_packet_v5(queue, options(n), b"job", qos=0) for n in batch))
        seconds: dict[str, list[float]] = {queue: [] for queue in sizes}
        for turn in range(CANCELS):
            for queue, size in sizes.items():
                number = turn * 7_654_321 % size
                start = time.perf_counter()
                clients.publish_v5(connection, f"{queue}/$cancel", {"cancel-id": f"job-{number}"})
                seconds[queue].append(time.perf_counter() - start)
                clients.publish_v5(connection, queue, options(number))
        few, many = (1e6 * median(times) for times in seconds.values())
        print(f"a cancel: {many:.0f} µs among 5 million delayed jobs, and {few:.0f} µs among five")
        print(f"  peak memory: {peak_mib(broker)} MiB")
    return many <= SLOWEST_CANCEL * few


def main() -> int:
    cases: dict[str, Callable[[Path], bool]] = {it.__name__: it for it in (small_tenant, live, backlog, cancelling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", type=Path, help="a release build of weir")
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases), help="default: all")
    arguments = parser.parse_args()
    failed = [name for name in arguments.cases if not cases[name](arguments.weir.resolve())]
    if failed:
        print("failed:", ", ".join(failed))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
