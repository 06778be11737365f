"""Drives the broker at AMQP_URL with Qpid Proton."""

import itertools
import os
import unittest
import uuid

from proton import Delivery, Link, Message
from proton.reactor import LinkOption
from proton.utils import BlockingConnection, LinkDetached

MODES = list(itertools.product(
    [Link.SND_UNSETTLED, Link.SND_SETTLED, Link.SND_MIXED], [Link.RCV_FIRST, Link.RCV_SECOND]))


class Mode(LinkOption):
    def __init__(self, sends, receives):
        self.modes = sends, receives

    def apply(self, link):
        link.snd_settle_mode, link.rcv_settle_mode = self.modes


class Inbox:
    """A receiver that gives credit and settles only when it is told to."""

    def __init__(self, connection, address, options=None):
        self.connection, self.arrived = connection, []
        self.link = connection.container.create_receiver(
            connection.conn, address, name=str(uuid.uuid4()), handler=self, options=options)

    def on_delivery(self, event):
        delivery = event.delivery
        if delivery.readable and not delivery.partial:
            message = Message()
            message.decode(self.link.recv(delivery.pending))
            self.link.advance()
            self.arrived.append((message, delivery))

    def drain(self):
        self.link.drain(10)
        self.connection.wait(lambda: not self.link.draining() and not self.link.queued)
        arrived, self.arrived = self.arrived, []
        return arrived

    def answer(self, delivery, state):
        delivery.update(state)
        if self.link.rcv_settle_mode == Link.RCV_SECOND:
            self.connection.wait(lambda: delivery.settled)
        delivery.settle()
        # Proton writes a flow ahead of dispositions, so let this one go first.
        self.connection.create_sender(None, name=str(uuid.uuid4())).close()

    def close(self):
        self.link.close()
        self.connection.wait(lambda: self.link.state & Link.REMOTE_CLOSED)


class Modes(unittest.TestCase):
    def setUp(self):
        self.connection = BlockingConnection(os.environ["AMQP_URL"], timeout=10)
        self.addCleanup(self.connection.close)

    def fresh_queue(self, options=None):
        address = f"$queue/{uuid.uuid4()}"
        return address, self.connection.create_sender(address, options=options)

    def send(self, link, message):
        self.assertEqual(link.remote_rcv_settle_mode, link.rcv_settle_mode)
        delivery = link.send(message)
        if link.snd_settle_mode != Link.SND_SETTLED:
            self.connection.wait(lambda: delivery.remote_state == Delivery.ACCEPTED)
            self.assertEqual(delivery.settled, link.rcv_settle_mode == Link.RCV_FIRST)
            delivery.settle()

    def test_every_body_in_every_mode(self):
        bodies = [(b"\xff" * 300_000, True), ([1, "two"], True), ({"a": [1.5, None]}, False), ("text", False)]
        for mode in MODES:
            with self.subTest(mode=mode):
                address, sender = self.fresh_queue(Mode(*mode))
                for body, inferred in bodies:
                    self.send(sender.link, Message(body=body, inferred=inferred))
                # Its outcome comes once all before it are stored, the settled ones too.
                self.connection.create_sender(address, name=str(uuid.uuid4())).send(Message())
                inbox = Inbox(self.connection, address, Mode(*mode))
                arrived = inbox.drain()
                self.assertEqual([(it.body, it.inferred) for it, _ in arrived], bodies + [(None, False)])
                for _, delivery in arrived:
                    self.assertEqual(delivery.settled, mode[0] == Link.SND_SETTLED)
                    inbox.answer(delivery, Delivery.ACCEPTED)
                inbox.close()
                self.assertEqual(Inbox(self.connection, address).drain(), [])

    def test_every_outcome(self):
        for receives in [Link.RCV_FIRST, Link.RCV_SECOND]:
            address, sender = self.fresh_queue()
            sender.send(Message(body="job"))
            inbox = Inbox(self.connection, address, Mode(Link.SND_UNSETTLED, receives))
            for count, state in [(0, Delivery.RELEASED), (0, Delivery.MODIFIED), (1, Delivery.REJECTED)]:
                [(message, delivery)] = inbox.drain()
                self.assertEqual(message.delivery_count, count)
                delivery.local.failed = True
                inbox.answer(delivery, state)
            self.assertEqual(inbox.drain(), [])
            letter = self.connection.create_receiver(f"{address}.dlq").receive()
            self.assertEqual((letter.body, letter.properties["dead-letter-reason"]), ("job", "rejected"))

    def test_an_aborted_transfer_is_dropped(self):
        address, sender = self.fresh_queue()
        self.connection.wait(lambda: sender.link.credit)
        delivery = sender.link.delivery("aborted")
        sender.link.stream(Message(body="half").encode()[:10])
        self.connection.wait(lambda: delivery.pending == 0)
        delivery.abort()
        sender.send(Message(body="whole"))
        self.assertEqual([it.body for it, _ in Inbox(self.connection, address).drain()], ["whole"])

    def test_a_reply_comes_through_the_relay_to_a_dynamic_node(self):
        self.assertIn("ANONYMOUS-RELAY", list(self.connection.conn.remote_offered_capabilities))
        replies = self.connection.create_receiver(None, dynamic=True)
        node = replies.link.remote_source.address
        relay = self.connection.create_sender(None)
        relay.send(Message(address=node, body="reply"))
        self.assertEqual(replies.receive().body, "reply")
        replies.close()
        for address in [node, "/exchanges/amq.direct/unbound"]:
            self.assertEqual(relay.send(Message(address=address), error_states=[]).remote_state, Delivery.RELEASED)
        with self.assertRaisesRegex(LinkDetached, "amqp:not-found"):
            self.connection.create_sender("/exchanges/missing")


if __name__ == "__main__":
    unittest.main()
