"""Uses Qpid Proton as a program would. Any failure ends it with a traceback."""
import os
import uuid

from proton import Array, Data, Delivery, Described, Message, UNDESCRIBED
from proton import byte, char, decimal32, decimal128, float32, int32, short, symbol, timestamp, ubyte, uint, ulong, ushort
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import AtMostOnce, Container, Copy, DurableSubscription, LinkOption, Selector
from proton.utils import BlockingConnection, LinkDetached

URL = "amqp://guest:guest@" + os.environ["AMQP_ADDRESS"]
PATIENCE = 60


def connect(container=None, **options):
    owner = Container()
    owner.container_id = container or str(uuid.uuid4())
    return BlockingConnection(URL, timeout=PATIENCE, container=owner, allowed_mechs="PLAIN", allow_insecure_mechs=True, **options)


class Capabilities(LinkOption):
    def __init__(self, *names):
        self.names = names

    def apply(self, link):
        terminus = link.source if link.is_receiver else link.target
        terminus.capabilities.put_object(Array(UNDESCRIBED, Data.SYMBOL, *map(symbol, self.names)))


def drain(connection, receiver):
    """Takes all that the broker has for a receiver with no credit of its own."""
    receiver.link.drain(1000)
    connection.wait(lambda: not receiver.link.draining() and not receiver.link.queued)
    bodies = []
    while receiver.fetcher.has_message:
        bodies.append(receiver.fetcher.pop().body)
    while receiver.fetcher.unsettled:
        receiver.accept()
    return bodies


def every_type():
    simple = [None, True, ubyte(1), ushort(2), uint(3), ulong(2**64 - 1), byte(-1), short(-2), int32(-3), -4, float32(1.5), 2.5, char("é"),
              timestamp(1700000000123), uuid.uuid4(), b"\xff", "text", symbol("name"), decimal32(7), decimal128(b"0123456789abcdef")]
    nested = {"list": simple, ulong(1): Array(UNDESCRIBED, Data.INT, int32(1), int32(2)), "described": Described(symbol("my:type"), [1]),
              "large": "x" * 300000}
    sent = Message(body=nested, id=ulong(7), correlation_id=uuid.uuid4(), subject="s", reply_to="r", group_id="g", group_sequence=3, durable=True,
                   priority=9, ttl=600, content_type=symbol("a/b"), properties={str(i): value for i, value in enumerate(simple)},
                   annotations={symbol("x-opt-mine"): simple})
    connection = connect(max_frame_size=4096, heartbeat=30)
    connection.create_sender("types").send(sent)
    receiver = connection.create_receiver("/queues/types")
    got = receiver.receive()
    receiver.accept()
    for field in "body id correlation_id subject reply_to group_id group_sequence durable priority ttl content_type properties".split():
        assert repr(getattr(got, field)) == repr(getattr(sent, field)), field
    assert repr(got.annotations["x-opt-mine"]) == repr(simple)
    connection.close()


def outcomes_selectors_and_browsing():
    connection = connect()
    sender = connection.create_sender("jobs", options=Capabilities("queue"))
    for n in range(4):
        sender.send(Message(body=n, properties={"n": n}))
    for name, options, want in [("all", [Copy(), AtMostOnce()], [0, 1, 2, 3]), ("some", [Copy(), Selector("n > 1")], [2, 3]), ("take", Selector("n = 2"), [2])]:
        receiver = connection.create_receiver("jobs", name=name, credit=0, options=options)
        got = drain(connection, receiver)
        assert got == want, (name, got)
        receiver.close()
    receiver = connection.create_receiver("jobs", credit=0)
    for want, failures, outcome in [(0, 0, Delivery.RELEASED), (0, 0, Delivery.MODIFIED), (0, 1, Delivery.REJECTED), (1, 0, Delivery.ACCEPTED)]:
        message = receiver.receive()
        assert (message.body, message.delivery_count) == (want, failures), message
        receiver.fetcher.unsettled[0].local.failed = outcome == Delivery.MODIFIED
        receiver.settle(outcome)
        connection.create_sender("jobs", name=str(uuid.uuid4())).close()  # Proton would send the next credit ahead of this outcome
    assert drain(connection, receiver) == [3]
    try:
        connection.create_receiver("/queues/missing")
        raise AssertionError("a missing queue was accepted")
    except LinkDetached as refusal:
        assert refusal.condition == "amqp:not-found", refusal
    connection.close()


def subscriptions():
    for name, capabilities, containers in [("own", ["topic"], ["app", "app"]), ("shared|global", ["topic", "shared", "global"], ["one", "two"])]:
        options = [DurableSubscription(), Capabilities(*capabilities), Selector("n = 1")]
        connection = connect(containers[0])
        connection.create_receiver("news", name=name, options=options)
        connection.close()
        connection = connect(containers[1])
        sender = connection.create_sender("news", options=Capabilities("topic"))
        for n in range(3):
            sender.send(Message(body=n, properties={"n": n}))
        assert drain(connection, connection.create_receiver("news", name=name, credit=0, options=options)) == [1]
        connection.close()


class Worker(MessagingHandler, TransactionHandler):
    """Takes a request and answers it through the anonymous relay in one transaction, which it first rolls back."""

    def __init__(self):
        super().__init__(prefetch=0, auto_accept=False)
        self.attempts = 0

    def on_start(self, event):
        self.container = event.container
        self.connection = event.container.connect(URL, allowed_mechs="PLAIN", allow_insecure_mechs=True, reconnect=False)
        self.receiver = event.container.create_receiver(self.connection, "requests")
        self.relay = event.container.create_sender(self.connection, None)
        event.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.attempts += 1
        self.transaction.send(self.relay, Message(address=event.message.reply_to, body=self.attempts))
        self.transaction.accept(event.delivery)

    def on_settled(self, event):
        if event.link == self.relay:
            self.transaction.abort() if self.attempts == 1 else self.transaction.commit()

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_committed(self, event):
        self.connection.close()


def transactions():
    connection = connect()
    replies = connection.create_receiver(None, dynamic=True, credit=0)
    connection.create_sender("requests").send(Message(body="ask", reply_to=replies.link.remote_source.address))
    Container(Worker()).run()
    assert drain(connection, replies) == [2]
    assert drain(connection, connection.create_receiver("requests", credit=0)) == []
    connection.close()


every_type()
outcomes_selectors_and_browsing()
subscriptions()
transactions()
