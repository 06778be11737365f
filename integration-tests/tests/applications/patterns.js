// The patterns that RabbitMQ's tutorials teach, with amqplib, against the broker at AMQP_URL.

import assert from "node:assert/strict";
import { EventEmitter, on, once } from "node:events";
import process from "node:process";
import { Buffer } from "node:buffer";
import { test } from "node:test";

import amqp from "amqplib";

async function connect(context) {
  const connection = await amqp.connect(process.env.AMQP_URL);
  context.after(() => connection.close());
  return connection.createConfirmChannel();
}

/** Starts a consumer, and returns a function that waits for its next message. */
async function consume(channel, queue, options) {
  const arrivals = new EventEmitter();
  const messages = on(arrivals, "message");
  await channel.consume(queue, (message) => arrivals.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

test("a busy worker is passed over, and a dead one's task is run again", async (context) => {
  const [busy, free] = [await connect(context), await connect(context)];
  await busy.assertQueue("tasks", { durable: true });
  for (const body of ["slow", "quick 1", "quick 2"]) {
    busy.sendToQueue("tasks", Buffer.from(body), { persistent: true });
  }
  await Promise.all([busy.prefetch(1), free.prefetch(1)]);
  assert.equal(String((await (await consume(busy, "tasks"))()).content), "slow");
  const next = await consume(free, "tasks");
  for (const [body, redelivered] of [["quick 1", false], ["quick 2", false], ["slow", true]]) {
    if (redelivered) await busy.close();
    const task = await next();
    assert.deepEqual([String(task.content), task.fields.redelivered], [body, redelivered]);
    free.ack(task);
  }
});

for (const [kind, keys, heardByBinding] of [
  ["fanout", ["a", "b"], { "": ["a", "b"], ignored: ["a", "b"] }],
  ["direct", ["info", "error", "debug"], { info: ["info"], error: ["error"] }],
  ["topic", ["eu", "eu.fr", "us.ny"], { "eu.*": ["eu.fr"], "eu.#": ["eu", "eu.fr"], "*.ny": ["us.ny"] }],
]) {
  test(`a ${kind} exchange routes`, async (context) => {
    const channel = await connect(context);
    await channel.assertExchange(kind, kind, { durable: false });
    const expected = new Map();
    for (const [binding, heard] of Object.entries(heardByBinding)) {
      const { queue } = await channel.assertQueue("", { exclusive: true });
      await channel.bindQueue(queue, kind, binding);
      expected.set(queue, heard);
    }
    keys.forEach((key) => channel.publish(kind, key, Buffer.alloc(0)));
    await channel.waitForConfirms();
    for (const [queue, heard] of expected) {
      for (const key of [...heard, undefined]) {
        assert.equal((await channel.get(queue, { noAck: true })).fields?.routingKey, key);
      }
    }
  });
}

test("a request is answered", async (context) => {
  const [client, server] = [await connect(context), await connect(context)];
  await server.assertQueue("shout", { durable: false });
  await server.consume("shout", (request) => {
    const { replyTo, correlationId } = request.properties;
    server.sendToQueue(replyTo, Buffer.from(String(request.content).toUpperCase()), { correlationId });
    server.ack(request);
  });
  for (const replyTo of [(await client.assertQueue("", { exclusive: true })).queue, "amq.rabbitmq.reply-to"]) {
    const next = await consume(client, replyTo, { noAck: true });
    client.sendToQueue("shout", Buffer.from("hi"), { replyTo, correlationId: "7" });
    const reply = await next();
    assert.deepEqual([String(reply.content), reply.properties.correlationId], ["HI", "7"]);
  }
});

test("a publish is confirmed, refused or returned", async (context) => {
  const channel = await connect(context);
  await channel.assertQueue("small", { maxLength: 100, arguments: { "x-overflow": "reject-publish" } });
  const isTaken = (queue) =>
    new Promise((resolve) => channel.sendToQueue(queue, Buffer.from("x"), { mandatory: true }, (it) => resolve(!it)));
  const answers = await Promise.all(Array.from({ length: 101 }, () => isTaken("small")));
  assert.deepEqual(answers, [...Array(100).fill(true), false]);
  const [[returned], confirmed] = await Promise.all([once(channel, "return"), isTaken("missing")]);
  assert.deepEqual([returned.fields.replyCode, confirmed], [312, true]);
});
