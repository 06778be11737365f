#!/usr/bin/env python3
"""Measures how much of its rate a good client keeps among bad neighbours. docs/performance.md has the method."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from broker import Load, LoadResult, running_broker
from neighbours import DEVICE_TOPIC, NEIGHBOURS, WORK_QUEUE, Traffic

LEAST_RATIO = 0.8


@dataclass
class Workload:
    # The protocol and the options of `weir bench`.
    protocol: str
    options: str
    # What the forgotten session subscribes to.
    session_filter: str = "#"
    # Whether that session asks for the good client's own messages, which must then be on disk before their PUBACKs.
    is_stored: bool = False


TOPIC_LOAD = "--to readings --consumers 1 --size 64"
WORKLOADS = {
    "qos0": Workload("mqtt", f"{TOPIC_LOAD} --qos 0"),
    "qos1": Workload("mqtt", f"{TOPIC_LOAD} --qos 1", session_filter=DEVICE_TOPIC),
    "stored": Workload("mqtt", f"{TOPIC_LOAD} --qos 1", is_stored=True),
    "work": Workload("amqp", f"--to $queue/{WORK_QUEUE}"),
}
DEVICES = f"--to {DEVICE_TOPIC} --publishers 1 --consumers 1 --size 1000"
DEVICE_RATE = 1000
# Before the measurement, so that it begins with every neighbour behind.
EARLIER_DEVICE_MESSAGES = 20_000
EARLIER_JOBS = 50_000


@dataclass
class Measurement:
    rate: int
    faults: list[str]


def measure(program: Path, workload: Workload, names: list[str], seconds: int) -> Measurement:
    """Runs one workload on a new broker, with the neighbours that have these names."""
    faults = []

    def finish(what: str, load: Load) -> LoadResult:
        result = load.result()
        if result.error:
            faults.append(f"{what} failed: {result.error}")
        return result

    with running_broker(program) as broker:
        broker.api("queues", {"name": WORK_QUEUE})
        neighbours = [NEIGHBOURS[name](broker, workload.session_filter) for name in names]
        for neighbour in neighbours:
            neighbour.set_up()
        work = WORKLOADS["work"]
        jobs = finish("the earlier jobs", broker.start_load(work.protocol, f"{work.options} --messages {EARLIER_JOBS}"))
        earlier = finish("the devices", broker.start_load("mqtt", f"{DEVICES} --messages {EARLIER_DEVICE_MESSAGES}"))

        devices = broker.start_load("mqtt", f"{DEVICES} --rate {DEVICE_RATE} --duration {seconds}s")
        options = f"{workload.options} --duration {seconds}s"
        good = finish("the good client", broker.start_load(workload.protocol, options))
        from_devices = earlier.confirmed + finish("the devices", devices).confirmed

        traffic = Traffic(
            from_devices=from_devices,
            for_session=from_devices + (good.confirmed if workload.is_stored else 0),
            jobs=jobs.confirmed + (good.confirmed if workload is work else 0),
        )
        faults += [fault for neighbour in neighbours for fault in neighbour.faults(traffic)]
    return Measurement(good.per_second, faults)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", type=Path, help="a release build of weir")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of measurements for each workload (default: 5)")
    parser.add_argument("--seconds", type=int, default=3, help="the length of each measurement (default: 3)")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="only these")
    parser.add_argument("--neighbours", nargs="+", choices=NEIGHBOURS, default=list(NEIGHBOURS), help="only these")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    if not arguments.weir.is_file():
        parser.error(f"{arguments.weir} is not a file")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    pairs: dict[str, list[tuple[int, int]]] = {workload: [] for workload in arguments.workloads}
    has_failed = False
    for number in range(1, arguments.rounds + 1):
        for workload, rates in pairs.items():
            # The order alternates, so that a drift in the machine's speed favours neither side.
            sides = [("alone", []), ("with neighbours", arguments.neighbours)][:: 1 if number % 2 else -1]
            rate = {}
            for side, names in sides:
                measurement = measure(arguments.weir.resolve(), WORKLOADS[workload], names, arguments.seconds)
                rate[side] = measurement.rate
                print(f"round {number}, {workload} {side}: {measurement.rate:,} a second", flush=True)
                for fault in measurement.faults:
                    print(f"  FAULT: {fault}", flush=True)
                    has_failed = True
            rates.append((rate["alone"], rate["with neighbours"]))

    print(f"\n{'Workload':8}  {'Alone':>10}  {'With neighbours':>15}  {'Kept':>5}  Range of the rounds")
    for workload, rates in pairs.items():
        ratios = [crowded / alone if alone else 0 for alone, crowded in rates]
        alone, crowded = (median(side) for side in zip(*rates))
        kept = median(ratios)
        is_harmed = kept < LEAST_RATIO and not WORKLOADS[workload].is_stored
        verdict = f"  FAULT: under {LEAST_RATIO:.0%}" if is_harmed else ""
        has_failed |= is_harmed
        spread = f"{min(ratios):.0%} to {max(ratios):.0%}"
        print(f"{workload:8}  {alone:10,.0f}  {crowded:15,.0f}  {kept:5.0%}  {spread}{verdict}")
    print("\nFailed." if has_failed else "\nPassed.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
