"""Clients that never connect again. Each publishes 0, 1, 2 and so on to one queue, and consumes another.

    clients.py pika|paho|proton|celery PORT FROM TO

Each prints "confirmed N" and "received N". The AMQP clients nearly always hold a job: pika and Proton acknowledge one
only when the next has come.
"""

import itertools
import os
import sys
import threading
import time

import celery
import paho.mqtt.client as mqtt
import pika
import proton
import proton.utils

KIND, PORT, SOURCE, TARGET = sys.argv[1:]
AMQP_URL = f"amqp://127.0.0.1:{PORT}"
PACE_SECONDS = 0.005


def report(event, number):
    os.write(1, f"{event} {int(number)}\n".encode())


def run_pika():
    connection = pika.BlockingConnection(pika.URLParameters(AMQP_URL))
    channel, held = connection.channel(), []

    def take(_, method, __, body):
        report("received", body)
        held.append(method.delivery_tag)
        while len(held) > 1:
            channel.basic_ack(held.pop(0))

    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=10)
    channel.basic_consume(f"$queue/{SOURCE}", take)
    for number in itertools.count():
        channel.basic_publish("", f"$queue/{TARGET}", str(number))
        report("confirmed", number)
        connection.sleep(PACE_SECONDS)


def run_paho():
    client = mqtt.Client(client_id="device")
    client.on_message = lambda _, __, message: report("received", message.payload)
    client.on_disconnect = lambda *_: os._exit(1)
    client.connect("127.0.0.1", int(PORT))
    client.subscribe(f"$queue/{SOURCE}", 1)
    client.loop_start()
    for first in itertools.count(step=4):
        sent = [client.publish(f"$queue/{TARGET}", str(first + index), 1) for index in range(4)]
        for index, publish in enumerate(sent):
            publish.wait_for_publish()
            report("confirmed", first + index)
        time.sleep(8 * PACE_SECONDS)


def run_proton():
    connection = proton.utils.BlockingConnection(AMQP_URL)
    sender = connection.create_sender(f"$queue/{TARGET}")
    receiver, held = connection.create_receiver(f"$queue/{SOURCE}", credit=10), 0
    for number in itertools.count():
        sender.send(proton.Message(body=str(number).encode(), inferred=True))
        report("confirmed", number)
        while receiver.fetcher.has_message:
            report("received", bytes(receiver.receive().body))
            if held:
                receiver.accept()
            held = 1
        time.sleep(PACE_SECONDS)


def run_celery():
    """Celery connects again by itself, but the task that it was running would then run twice."""
    app = celery.Celery(broker=AMQP_URL)
    app.conf.update(task_default_queue=SOURCE, broker_transport_options={"confirm_publish": True})

    @app.task(name="work", acks_late=True)
    def work(number):
        report("received", number)
        time.sleep(10 * PACE_SECONDS)

    def publish():
        for number in itertools.count():
            work.apply_async([number], queue=TARGET)
            report("confirmed", number)
            time.sleep(12 * PACE_SECONDS)

    threading.Thread(target=publish, daemon=True).start()
    app.worker_main(["--quiet", "worker", "--pool", "solo"])


{"pika": run_pika, "paho": run_paho, "proton": run_proton, "celery": run_celery}[KIND]()
