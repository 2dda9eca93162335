"""What pika applications do, against the broker in AMQP_URL."""

import datetime
import decimal
import os
import unittest
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ChannelClosedByBroker, NackError, ProbableAuthenticationError, UnroutableError
from pika.spec import Basic, BasicProperties

PATIENCE_SECONDS: int = 60
DIRECT_REPLY: str = "amq.rabbitmq.reply-to"


class PikaTest(unittest.TestCase):
    def setUp(self) -> None:
        self.parameters: pika.URLParameters = pika.URLParameters(os.environ["AMQP_URL"])
        self.connection: pika.BlockingConnection = pika.BlockingConnection(self.parameters)
        self.addCleanup(self.connection.close)
        self.channel: BlockingChannel = self.connection.channel()

    def queue(self, arguments: dict[str, Any] | None = None) -> str:
        return self.channel.queue_declare("", exclusive=True, arguments=arguments).method.queue

    def receive(self, queue: str, count: int) -> list[tuple[BasicProperties, bytes]]:
        messages: list[tuple[BasicProperties, bytes]] = []
        for method, properties, body in self.channel.consume(queue, inactivity_timeout=PATIENCE_SECONDS):
            self.assertIsNotNone(method, f"got only {messages}")
            self.channel.basic_ack(method.delivery_tag)
            messages.append((properties, body))
            if len(messages) == count:
                break
        self.channel.cancel()
        return messages

    def test_work_queue_keeps_order(self) -> None:
        queue = self.queue()
        bodies = [b"%d" % number for number in range(200)] + [b"", bytes(range(256)) * 4096]
        self.channel.confirm_delivery()
        self.channel.basic_qos(prefetch_count=7)
        for body in bodies:
            self.channel.basic_publish("", queue, body, BasicProperties(delivery_mode=2))
        self.assertEqual([body for _, body in self.receive(queue, len(bodies))], bodies)

    def test_properties_survive(self) -> None:
        queue = self.queue()
        headers = {"text": "żółw", "bytes": b"\xff", "big": 2**40, "negative": -1, "none": None, "yes": True,
                   "price": decimal.Decimal("1.25"), "when": datetime.datetime(2020, 1, 2), "nested": {"list": [1, "a"]}}
        sent = BasicProperties("text/plain", "utf-8", headers, 2, 3, "c", "r", "600000", "m", 5, "t", "guest", "app")
        self.channel.basic_publish("amq.topic", "unbound", b"")
        self.channel.queue_bind(queue, "amq.topic", "*.error.#")
        self.channel.basic_publish("amq.topic", "disk.error", b"", sent)
        self.assertEqual(vars(self.receive(queue, 1)[0][0]), vars(sent))

    def test_refusals_raise(self) -> None:
        self.channel.confirm_delivery()
        with self.assertRaises(UnroutableError):
            self.channel.basic_publish("", "absent", b"", mandatory=True)
        with self.assertRaises(NackError):
            self.channel.basic_publish("", self.queue({"x-max-length": 0, "x-overflow": "reject-publish"}), b"")
        with self.assertRaisesRegex(ChannelClosedByBroker, "404.*NOT_FOUND"):
            self.channel.queue_declare("absent", passive=True)

    def test_wrong_password(self) -> None:
        self.parameters.credentials = pika.PlainCredentials("guest", "wrong")
        with self.assertRaisesRegex(ProbableAuthenticationError, "403"):
            pika.BlockingConnection(self.parameters)

    def test_expired_message_is_dead_lettered(self) -> None:
        dead = self.queue()
        queue = self.queue({"x-message-ttl": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
        self.channel.basic_publish("", queue, b"late")
        death = self.receive(dead, 1)[0][0].headers["x-death"][0]
        self.assertEqual((death["reason"], death["queue"], death["count"]), ("expired", queue, 1))

    def test_transaction(self) -> None:
        queue = self.queue()
        self.channel.tx_select()
        self.channel.basic_publish("", queue, b"undone")
        self.channel.tx_rollback()
        self.channel.basic_publish("", queue, b"done")
        self.channel.tx_commit()
        self.assertEqual(self.receive(queue, 1)[0][1], b"done")

    def test_direct_reply_to(self) -> None:
        queue = self.queue()
        answers: list[bytes] = []

        def serve(channel: BlockingChannel, _: Basic.Deliver, properties: BasicProperties, body: bytes) -> None:
            channel.basic_publish("", properties.reply_to, body.upper())

        def hear(channel: BlockingChannel, _: Basic.Deliver, __: BasicProperties, body: bytes) -> None:
            answers.append(body)
            channel.stop_consuming()

        self.connection.channel().basic_consume(queue, serve, auto_ack=True)
        self.channel.basic_consume(DIRECT_REPLY, hear, auto_ack=True)
        self.channel.basic_publish("", queue, b"hello", BasicProperties(reply_to=DIRECT_REPLY))
        self.connection.call_later(PATIENCE_SECONDS, self.channel.stop_consuming)
        self.channel.start_consuming()
        self.assertEqual(answers, [b"HELLO"])


if __name__ == "__main__":
    unittest.main()
