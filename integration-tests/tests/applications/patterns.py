"""The patterns that RabbitMQ's tutorials teach, with pika, against the broker at AMQP_URL."""

import os
import unittest

import pika
from pika.exceptions import NackError, UnroutableError


class Patterns(unittest.TestCase):
    def setUp(self):
        self.channel = self.connect()
        self.channel.confirm_delivery()

    def connect(self):
        connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
        self.addCleanup(lambda: connection.is_open and connection.close())
        return connection.channel()

    def test_a_busy_worker_is_passed_over_and_a_dead_ones_task_is_run_again(self):
        self.channel.queue_declare("tasks", durable=True)
        for body in [b"slow", b"quick 1", b"quick 2"]:
            self.channel.basic_publish("", "tasks", body, pika.BasicProperties(delivery_mode=2))
        busy, free = self.connect(), self.connect()
        for worker in [busy, free]:
            worker.basic_qos(prefetch_count=1)
        self.assertEqual(next(busy.consume("tasks"))[2], b"slow")
        for expected in [(b"quick 1", False), (b"quick 2", False), (b"slow", True)]:
            if expected[1]:
                busy.connection.close()
            method, _, body = next(free.consume("tasks"))
            self.assertEqual((body, method.redelivered), expected)
            free.basic_ack(method.delivery_tag)

    def check_routing(self, kind, keys, heard_by_binding):
        self.channel.exchange_declare(kind, kind)
        queues = {}
        for binding in heard_by_binding:
            queues[binding] = self.channel.queue_declare("", exclusive=True).method.queue
            self.channel.queue_bind(queues[binding], kind, binding)
        for key in keys:
            self.channel.basic_publish(kind, key, b"")
        for binding, queue in queues.items():
            fetched = iter(lambda queue=queue: self.channel.basic_get(queue, auto_ack=True)[0], None)
            self.assertEqual([method.routing_key for method in fetched], heard_by_binding[binding])

    def test_fan_out(self):
        self.check_routing("fanout", ["a", "b"], {"": ["a", "b"], "ignored": ["a", "b"]})

    def test_routing(self):
        self.check_routing("direct", ["info", "error", "debug"], {"info": ["info"], "error": ["error"]})

    def test_topics(self):
        heard = {"eu.*": ["eu.fr"], "eu.#": ["eu", "eu.fr", "eu.fr.paris"], "*.*.paris": ["eu.fr.paris"]}
        self.check_routing("topic", ["eu", "eu.fr", "eu.fr.paris", "us.ny"], heard)

    def test_rpc(self):
        server = self.connect()
        server.queue_declare("shout")
        for reply_to in [self.channel.queue_declare("", exclusive=True).method.queue, "amq.rabbitmq.reply-to"]:
            replies = []
            self.channel.basic_consume(reply_to, lambda *reply, to=replies: to.append(reply), auto_ack=True)
            self.channel.basic_publish("", "shout", b"hi", pika.BasicProperties(reply_to=reply_to, correlation_id="7"))

            _, request, body = next(server.consume("shout", auto_ack=True))
            answer = pika.BasicProperties(correlation_id=request.correlation_id)
            server.basic_publish("", request.reply_to, body.upper(), answer)
            while not replies:
                self.channel.connection.process_data_events(1)
            self.assertEqual([(it.correlation_id, body) for _, _, it, body in replies], [("7", b"HI")])

    def test_confirms(self):
        self.channel.queue_declare("small", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
        self.channel.basic_publish("", "small", b"taken", mandatory=True)
        self.assertRaises(NackError, self.channel.basic_publish, "", "small", b"refused")
        self.assertRaises(UnroutableError, self.channel.basic_publish, "", "missing", b"returned", mandatory=True)


if __name__ == "__main__":
    unittest.main()
