// @stomp/stompjs over a WebSocket at STOMP_URL, in each version of the protocol.
const assert = require("node:assert");
const { Client, Versions } = require("@stomp/stompjs");
globalThis.WebSocket = require("ws");

async function exercise(version) {
  const client = new Client({ brokerURL: process.env.STOMP_URL, stompVersions: new Versions([version]), reconnectDelay: 0 });
  client.onStompError = (frame) => assert.fail(frame.body);
  await new Promise((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });
  assert.equal(client.connectedVersion, version);

  const destination = `/queue/${version}`;
  const shop = version === "1.1" ? "a" : "a:b"; // the library leaves escapes alone in 1.1
  const bytes = Uint8Array.from({ length: 100000 }, (_, i) => i);
  const transaction = client.begin();
  client.publish({ destination, body: "café", headers: { transaction: transaction.id, shop } });
  client.publish({ destination, binaryBody: bytes, headers: { transaction: transaction.id } });
  transaction.commit();

  const got = [];
  await new Promise((resolve) => {
    client.watchForReceipt("2", resolve);
    client.watchForReceipt("1", () => {});
    client.subscribe(destination, (message) => message.ack({ receipt: String(got.push(message)) }), { ack: "client", "prefetch-count": "1" });
  });
  assert.deepEqual([got[0].body, got[0].headers.shop, got[1].binaryBody], ["café", shop, bytes]);
  await client.deactivate();
}

process.exitCode = 1; // a closed socket would otherwise end the program quietly
Promise.all(["1.0", "1.1", "1.2"].map(exercise)).then(() => (process.exitCode = 0));
