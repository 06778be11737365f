"""A Celery application, and tests that start a worker for it, against the broker at AMQP_URL."""

import os
import subprocess
import sys
import time
import unittest

from celery import Celery

app = Celery("tasks", broker=os.environ["AMQP_URL"], backend="rpc://")


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="clock")
def clock():
    return time.time()


@app.task(name="flaky", bind=True, acks_late=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return task.request.retries


class Worker(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        worker = subprocess.Popen([sys.executable, "-m", "celery", "-A", "tasks", "worker", "-c", "1", "-n", "w@test"])
        cls.addClassCleanup(worker.wait)
        cls.addClassCleanup(worker.terminate)
        # A worker listens for pings before it takes its first task.
        add.delay(0, 0).get(60)

    def test_tasks_return_their_results(self):
        results = [add.delay(number, 1) for number in range(20)]
        self.assertEqual([result.get(20) for result in results], list(range(1, 21)))

    def test_a_task_retries(self):
        self.assertEqual(flaky.delay().get(20), 2)

    def test_a_countdown_waits(self):
        start = time.time()
        self.assertGreaterEqual(clock.apply_async(countdown=1).get(20), start + 1)

    def test_tasks_that_are_held_for_later_do_not_use_up_the_prefetch(self):
        for _ in range(10):
            clock.apply_async(countdown=3600)
        self.assertEqual(add.delay(1, 1).get(20), 2)

    def test_ping(self):
        self.assertEqual(app.control.ping(timeout=20, limit=1), [{"w@test": {"ok": "pong"}}])


if __name__ == "__main__":
    unittest.main()
