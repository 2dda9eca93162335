"""stomp.py against a broker at STOMP_ADDRESS, in each version of the protocol."""

import os
import queue
import unittest

import stomp

HOST, PORT = os.environ["STOMP_ADDRESS"].split(":")
PATIENCE = 30


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.messages, self.answers, self.beats = queue.Queue(), queue.Queue(), queue.Queue()

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.answers.put(frame)

    on_error = on_receipt

    def on_heartbeat(self):
        self.beats.put(None)


class Version10(unittest.TestCase):
    kind = stomp.Connection10

    def connect(self, **options):
        client = self.kind([(HOST, int(PORT))], auto_decode=False, **options)
        client.inbox = Inbox()
        client.set_listener("", client.inbox)
        client.connect("guest", "guest", wait=True)
        self.addCleanup(lambda: client.is_connected() and client.disconnect())
        return client

    def setUp(self):
        self.client = self.connect()
        self.queue, self.topic = "/queue/" + self.id(), "/topic/" + self.id()

    def done(self, client=None):
        answer = (client or self.client).inbox.answers.get(timeout=PATIENCE)
        self.assertEqual(answer.cmd, "RECEIPT", answer)

    def hears(self, body, client=None):
        frame = (client or self.client).inbox.messages.get(timeout=PATIENCE)
        self.assertEqual(frame.body, body)
        return frame

    def naming(self, frame):
        return [frame.headers["message-id"]]

    def test_bodies_and_headers(self):
        body = bytes(range(256)) * 400
        self.client.send(self.queue, body, content_type="a/b", headers={"shop": "café:7", "correlation-id": "c"}, receipt="r")
        self.done()
        self.client.subscribe(self.queue, id="1")
        headers = self.hears(body).headers
        self.assertEqual([headers[name] for name in ("content-type", "shop", "correlation-id", "persistent")], ["a/b", "café:7", "c", "true"])

    def test_transactions_and_acks(self):
        self.client.subscribe(self.queue, id="1", ack="client", headers={"prefetch-count": 1})
        for body, end in ((b"aborted", self.client.abort), (b"first", self.client.commit)):
            transaction = self.client.begin()
            self.client.send(self.queue, body, transaction=transaction)
            end(transaction)
        self.client.send(self.queue, b"second")
        self.client.ack(*self.naming(self.hears(b"first")))
        self.hears(b"second")
        self.client.disconnect()
        other = self.connect()
        other.subscribe(self.queue, id="1")
        self.assertEqual(self.hears(b"second", other).headers["redelivered"], "true")

    def test_durable_subscription_with_a_selector(self):
        durable = {"durable": True, "auto-delete": False, "selector": "price > 10", "receipt": "r"}
        away = self.connect()
        away.subscribe(self.topic + ".#", id="mine", headers=durable)
        self.done(away)
        away.disconnect(receipt="bye")
        self.done(away)
        for price in (9, 15):
            self.client.send(self.topic + ".new", str(price), headers={"price": price})
        self.client.subscribe(self.topic + ".#", id="mine", headers=durable)
        self.hears(b"15")

    def test_request_and_reply(self):
        service = self.connect()
        service.subscribe(self.queue, id="1")
        self.client.send(self.queue, b"ask", headers={"reply-to": "/temp-queue/t"})
        service.send(self.hears(b"ask", service).headers["reply-to"], b"answer")
        self.assertEqual(self.hears(b"answer").headers["subscription"], "/temp-queue/t")

    def test_an_error_names_its_cause(self):
        self.client.send("/exchange/missing", b"", receipt="r")
        error = self.client.inbox.answers.get(timeout=PATIENCE)
        self.assertEqual((error.cmd, error.headers["receipt-id"]), ("ERROR", "r"))
        self.assertIn("no exchange 'missing'", error.headers["message"])
        self.client.transport.disconnect_socket()


class Version11(Version10):
    kind = stomp.Connection11

    def naming(self, frame):
        return [frame.headers["message-id"], frame.headers["subscription"]]

    def test_nack_and_escapes(self):
        self.client.subscribe(self.queue, id="1", ack="client-individual")
        self.client.send(self.queue, b"again", headers={"odd": "a\nb\\c:d"})
        self.client.nack(*self.naming(self.hears(b"again")))
        self.assertEqual(self.hears(b"again").headers["odd"], "a\nb\\c:d")


class Version12(Version11):
    kind = stomp.Connection12

    def naming(self, frame):
        return [frame.headers["ack"]]

    def test_heartbeats(self):
        self.connect(heartbeats=(5000, 1000), heart_beat_receive_scale=30).inbox.beats.get(timeout=PATIENCE)


unittest.main()
