// Uses rhea as a program would. Any failure ends it with a stack trace.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const rhea = require("rhea");

const [host, port] = process.env.AMQP_ADDRESS.split(":");

async function connect(options) {
  const connection = rhea.create_container().connect({ host, port, reconnect: false, ...options });
  connection.on("disconnected", (context) => assert.fail(`the connection broke: ${context.error}`));
  await once(connection, "connection_open");
  return connection;
}

async function close(connection) {
  connection.close();
  await once(connection, "connection_close");
  assert.ifError(connection.error);
}

// More messages than one grant of credit, or than rhea's session window, and some of many frames.
async function flood() {
  const count = 10000, body = (n) => (n % 1000 === 0 ? String(n).repeat(50000) : { n });
  const connection = await connect({ username: "guest", password: "guest", max_frame_size: 8192, idle_time_out: 60000 });
  const sender = connection.open_sender("flood");
  let sent = 0, accepted = 0, received = 0;
  const send = () => {
    for (; sent < count && sender.sendable(); sent++) sender.send({ durable: true, message_id: sent, body: body(sent) });
  };
  sender.on("sendable", send);
  await new Promise((done) => sender.on("accepted", () => (++accepted === count ? done() : setImmediate(send))));
  await new Promise((done) => connection.open_receiver("/queues/flood").on("message", ({ message }) => {
    assert.deepEqual([message.message_id, message.body], [received, body(received)]);
    if (++received === count) done();
  }));
  await close(connection);
}

async function requestAndReply() {
  const service = await connect({}), asker = await connect({ username: "anonymous" });
  const requests = service.open_receiver({ source: { address: "ask", filter: rhea.filter.selector("kind = 'sum'") } });
  requests.on("message", ({ message }) => service.send({ to: message.reply_to, correlation_id: message.message_id, body: message.body[0] + message.body[1] }));
  const replies = asker.open_receiver({ source: { dynamic: true } });
  await Promise.all([once(requests, "receiver_open"), once(replies, "receiver_open")]);
  const sender = asker.open_sender("/queues/ask");
  await once(sender, "sendable");
  for (const kind of ["other", "sum"]) {
    sender.send({ reply_to: replies.source.address, message_id: kind, application_properties: { kind }, message_annotations: { "x-opt-delivery-delay": 50 }, body: [2, 3] });
  }
  const [{ message }] = await once(replies, "message");
  assert.deepEqual([message.correlation_id, message.body], ["sum", 5]);

  const idle = asker.open_receiver({ source: "empty", credit_window: 0 });
  await once(idle, "receiver_open");
  idle.add_credit(10);
  idle.drain_credit();
  await once(idle, "receiver_drained");

  const lost = asker.open_sender("/exchanges/amq.direct/nobody");
  await once(lost, "sendable");
  lost.send({ body: "x" });
  await once(lost, "released");
  const refused = asker.open_sender("/exchanges/missing");
  await once(refused, "sender_error");
  assert.equal(refused.error.condition, "amqp:not-found");
  await close(asker);
  await close(service);
}

flood().then(requestAndReply).then(() => console.log("done"));
