#!/usr/bin/env python3
"""Measures what a publish to many receivers costs, and how long it holds up another. See docs/performance.md."""

import argparse
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import clients
from broker import MEMORY_BUDGET, Broker, running_broker

TOPIC = "all"
LONGEST_WAIT_MS = 100
# The other publisher leaves the processor to the broker in between.
PAUSE_SECONDS = 0.005
# Freeing a message in a segment brings on a checkpoint.
FILLER_BYTES = 9 << 20


@dataclass
class Case:
    queues: int
    sessions: int
    body_bytes: int
    publishes: int

    def __str__(self) -> str:
        receivers = f"{self.queues} queues" if self.queues else f"{self.sessions:,} sessions"
        return f"{self.publishes:,} of {self.body_bytes:,} bytes to {receivers}"


CASES = [Case(40, 0, 15_000_000, 1), Case(0, 2000, 1 << 20, 1), Case(0, 10_000, 256, 100), Case(0, 200, 256, 8000)]


@dataclass
class Cost:
    written_bytes: float
    segment_bytes: float
    publish_ms: float
    longest_wait_ms: float
    peak_memory_bytes: float


def segment_bytes(broker: Broker) -> int:
    return sum(file.stat().st_size for file in broker.data.glob("segment-*"))


def wait_for_checkpoint(broker: Broker, after_ns: int) -> None:
    deadline = time.monotonic() + 30
    while (broker.data / "checkpoint").stat().st_mtime_ns <= after_ns:
        if time.monotonic() > deadline:
            raise TimeoutError("no checkpoint was taken")
        time.sleep(0.01)


def longest_wait_ms(broker: Broker, has_ended: threading.Event) -> float:
    """Publishes one small job at a time to another queue."""
    longest = 0.0
    with clients.log_in(broker.ports["mqtt"], "other", persistent=False) as connection:
        while not has_ended.wait(PAUSE_SECONDS):
            start = time.perf_counter()
            clients.publish(connection, "$queue/other", b"job")
            longest = max(longest, time.perf_counter() - start)
    return 1000 * longest


def measure(program: Path, case: Case, *, is_alone: bool) -> Cost:
    with running_broker(program) as broker, ThreadPoolExecutor(8) as pool:
        port = broker.ports["mqtt"]
        for number in range(case.queues):
            clients.declare_queue(broker.ports["amqp"], f"q{number}", TOPIC, durable=True)
        names = [f"device{number}" for number in range(case.sessions)]
        list(pool.map(lambda name: clients.subscribe(port, name, TOPIC, persistent=True, qos=1).close(), names))
        publisher, start_ns = clients.log_in(port, "publisher", persistent=False), time.time_ns()
        clients.publish(publisher, "$queue/filler", bytes(FILLER_BYTES))
        wait_for_checkpoint(broker, start_ns)
        time.sleep(0.5)

        has_ended, body = threading.Event(), bytes(case.body_bytes)
        if is_alone:
            has_ended.set()
        other = pool.submit(longest_wait_ms, broker, has_ended)
        try:
            written, start = broker.process_figure("io", "wchar"), time.perf_counter()
            for _ in range(case.publishes):
                clients.publish(publisher, TOPIC, body)
            publish_ms = 1000 * (time.perf_counter() - start) / case.publishes
            time.sleep(0.5)
            start_ns = time.time_ns()
            broker.api("queues/filler/purge", {})
            wait_for_checkpoint(broker, start_ns)
            time.sleep(0.5)
        finally:
            has_ended.set()
        written, peak = broker.process_figure("io", "wchar") - written, broker.process_figure("status", "VmHWM")
        return Cost(written / case.publishes, segment_bytes(broker), publish_ms, other.result(), peak << 10)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", type=Path, help="a release build of weir")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each case (default: 3)")
    arguments = parser.parse_args()
    has_failed = False
    for case in CASES:
        program = arguments.weir.resolve()
        rounds = [vars(measure(program, case, is_alone=False)).values() for _ in range(max(arguments.rounds, 1))]
        cost = Cost(*(median(figures) for figures in zip(*rounds)))
        # What the other publisher makes the broker write is not the fan-out's.
        cost.written_bytes = measure(program, case, is_alone=True).written_bytes
        allowed = 3 * case.body_bytes + 200 * (case.queues + case.sessions)
        print(
            f"{case}:\n  each wrote {cost.written_bytes:,.0f} bytes of {allowed:,} allowed,"
            f" and took {cost.publish_ms:.1f} ms\n  segments {cost.segment_bytes / 2**20:.1f} MiB,"
            f" peak memory {cost.peak_memory_bytes / 2**20:.0f} MiB, longest wait {cost.longest_wait_ms:.0f} ms",
            flush=True,
        )
        has_failed |= cost.written_bytes >= allowed or cost.peak_memory_bytes >= MEMORY_BUDGET
        has_failed |= cost.longest_wait_ms >= LONGEST_WAIT_MS
    print("Failed." if has_failed else "Passed.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
