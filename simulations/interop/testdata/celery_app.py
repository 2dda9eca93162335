"""A Celery application on the broker in AMQP_URL. A worker imports it; run as a program, it tests that worker."""

import os
import time
import unittest
from collections.abc import Callable

from celery import Celery, Task
from celery.exceptions import TaskRevokedError

PATIENCE_SECONDS: int = 60
WORKER: str = "worker@interop"

app: Celery = Celery("celery_app", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1, broker_transport_options={"confirm_publish": True})


@app.task(name="add")
def add(left: int, right: int) -> int:
    return left + right


@app.task(name="clock")
def clock() -> float:
    return time.time()


@app.task(name="flaky", bind=True, max_retries=3)
def flaky(task: Task, failures: int) -> int:
    if task.request.retries < failures:
        raise task.retry(exc=ValueError("not yet"), countdown=0.1)
    return task.request.retries


class CeleryTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        add.delay(0, 0).get(PATIENCE_SECONDS)  # the worker is up

    def ask(self, command: str, **arguments: object) -> object:
        replies = app.control.broadcast(command, arguments, destination=[WORKER], reply=True, timeout=PATIENCE_SECONDS)
        return replies[0][WORKER]

    def eventually(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            self.assertLess(time.monotonic(), deadline)

    def test_results(self) -> None:
        results = [add.delay(number, 1) for number in range(20)]
        self.assertEqual([result.get(PATIENCE_SECONDS) for result in results], list(range(1, 21)))

    def test_retries(self) -> None:
        self.assertEqual(flaky.delay(2).get(PATIENCE_SECONDS), 2)
        with self.assertRaisesRegex(ValueError, "not yet"):
            flaky.delay(9).get(PATIENCE_SECONDS)

    def test_eta(self) -> None:
        due = time.time() + 1
        self.assertGreaterEqual(clock.apply_async(countdown=1).get(PATIENCE_SECONDS), due - 0.05)

    def test_waiting_tasks_do_not_starve_the_worker(self) -> None:
        # The worker holds these unacknowledged, and raises its prefetch to see past them.
        for _ in range(5):
            clock.apply_async(countdown=3600)
        self.assertEqual(add.delay(2, 2).get(PATIENCE_SECONDS), 4)
        self.eventually(lambda: len(self.ask("scheduled")) == 5)

    def test_remote_control(self) -> None:
        self.assertEqual(self.ask("ping"), {"ok": "pong"})
        self.assertIn("flaky", self.ask("registered"))
        self.assertIn("ok", self.ask("revoke", task_id="unwanted"))
        revoked = add.apply_async((1, 1), task_id="unwanted", queue="extra")
        wanted = add.apply_async((1, 2), queue="extra")
        self.assertIn("ok", self.ask("add_consumer", queue="extra"))
        with self.assertRaises(TaskRevokedError):
            revoked.get(PATIENCE_SECONDS)
        self.assertEqual(wanted.get(PATIENCE_SECONDS), 3)
        self.assertIn("ok", self.ask("cancel_consumer", queue="extra"))


if __name__ == "__main__":
    unittest.main()
