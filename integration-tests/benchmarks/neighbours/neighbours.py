"""The four neighbours. Each sets itself up, and afterwards says what is wrong with what it received."""

import select
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import clients
from broker import MEMORY_BUDGET, Broker

DEVICE_TOPIC = "devices"
WORK_QUEUE = "jobs"


@dataclass
class Traffic:
    """How many messages the broker has confirmed."""

    from_devices: int = 0
    # Those that the forgotten session subscribes to, so those from the devices too.
    for_session: int = 0
    jobs: int = 0


class Neighbour(ABC):
    def __init__(self, broker: Broker, session_filter: str) -> None:
        self.broker = broker
        self.session_filter = session_filter

    @abstractmethod
    def set_up(self) -> None: ...

    @abstractmethod
    def faults(self, traffic: Traffic) -> Iterator[str]: ...


class ForgottenSession(Neighbour):
    """An offline persistent session, subscribed at QoS 1."""

    def set_up(self) -> None:
        clients.subscribe(self.broker.ports["mqtt"], "laptop", self.session_filter, persistent=True, qos=1).close()

    def faults(self, traffic: Traffic) -> Iterator[str]:
        (session,) = self.broker.api("sessions?search=laptop")["items"]
        if session["connected"] or session["backlog"] != traffic.for_session:
            yield f"the forgotten session should be offline with {traffic.for_session} messages: {session}"


class SlowSubscriber(Neighbour):
    """A connected subscriber to # at QoS 0, which reads half as fast as the devices publish."""

    BYTES_PER_SECOND = 500_000
    READS_PER_SECOND = 20

    def set_up(self) -> None:
        self.connection = clients.subscribe(self.broker.ports["mqtt"], "wall", "#", persistent=False, qos=0)
        self.bytes_read = 0
        self.has_ended = threading.Event()
        threading.Thread(target=self.read_slowly, daemon=True).start()

    def read_slowly(self) -> None:
        with self.connection:
            while not self.has_ended.wait(1 / self.READS_PER_SECOND):
                try:
                    self.bytes_read += len(self.connection.recv(self.BYTES_PER_SECOND // self.READS_PER_SECOND))
                except OSError:
                    return

    def faults(self, traffic: Traffic) -> Iterator[str]:
        if self.broker.api("connections?search=wall")["total"] != 1:
            yield "the slow subscriber was disconnected"
        elif self.bytes_read == 0:
            yield "the slow subscriber received nothing"
        elif not select.select([self.connection], [], [], 1)[0]:
            yield "nothing is waiting for the slow subscriber"
        self.has_ended.set()


class AbandonedQueue(Neighbour):
    """A transient queue without consumers, a quarter larger than the memory budget, and bound to the devices' topic."""

    BODY_BYTES = 16 << 10
    MESSAGES = MEMORY_BUDGET * 5 // 4 // BODY_BYTES

    def set_up(self) -> None:
        clients.declare_queue(self.broker.ports["amqp"], "abandoned", DEVICE_TOPIC, durable=False)
        options = f"--to $queue/abandoned --consumers 0 --window 32 --size {self.BODY_BYTES} --messages {self.MESSAGES}"
        self.filling = self.broker.start_load("mqtt", options).result()

    def faults(self, traffic: Traffic) -> Iterator[str]:
        queue, expected = self.broker.api("queues/abandoned"), self.MESSAGES + traffic.from_devices
        if self.filling.error:
            yield f"the abandoned queue could not be filled: {self.filling.error}"
        elif queue["durable"] or queue["consumers"] or queue["bytes"] <= MEMORY_BUDGET or queue["messages"] != expected:
            yield f"the abandoned queue should be transient and over the budget, with {expected} messages: {queue}"


class UnusedGroup(Neighbour):
    """A named group without members, on the queue that the good client works through."""

    def set_up(self) -> None:
        self.broker.api(f"queues/{WORK_QUEUE}/groups", {"name": "unused"})

    def faults(self, traffic: Traffic) -> Iterator[str]:
        group = self.broker.api(f"queues/{WORK_QUEUE}/groups/unused")
        if group["members"] or group["lag"] != traffic.jobs:
            yield f"the unused group should have no members and a lag of {traffic.jobs}: {group}"


NEIGHBOURS: dict[str, type[Neighbour]] = {
    "session": ForgottenSession,
    "subscriber": SlowSubscriber,
    "queue": AbandonedQueue,
    "group": UnusedGroup,
}
