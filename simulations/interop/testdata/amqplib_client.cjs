// Opens, uses and closes connections with amqplib. An error on a socket that is closing ends the program.
const assert = require("node:assert");
const amqp = require("amqplib");

async function round(number) {
  const connection = await amqp.connect(`amqp://guest:guest@${process.env.AMQP_ADDRESS}`);
  const socketClosed = new Promise((resolve) => connection.connection.stream.on("close", resolve));
  const channel = await connection.createConfirmChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  const received = new Promise((resolve) => channel.consume(queue, resolve, { noAck: true }));
  channel.sendToQueue(queue, Buffer.from(`round ${number}`));
  await channel.waitForConfirms();
  assert.equal((await received).content.toString(), `round ${number}`);
  await channel.deleteQueue(queue);
  // Programs often close while frames are still queued. amqplib takes its channels in turn, so those follow connection.close.
  if (number % 2) for (let i = 0; i < 200; i++) channel.publish("amq.direct", "nowhere", Buffer.alloc(4096));
  await connection.close();
  assert.equal(await socketClosed, false, "the socket closed with an error");
}

(async () => {
  for (let number = 0; number < 50; number++) await round(number);
  console.log("done");
})();
