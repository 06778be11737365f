// Does to the broker what its clients and its other operators would, behind the page's back.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

export const broker = { url: process.env.WEIR_URL ?? assert.fail("the scripts are run by main.rs") };

/**
 * Has `main.rs` do something to the broker's process, such as `restart`.
 * @param {string} command
 */
export async function ask(command) {
  const lines = createInterface({ input: process.stdin });
  console.log(command);
  broker.url = (await lines[Symbol.asyncIterator]().next()).value;
  lines.close();
}

/**
 * A route is under `/api/v1`, unless it is one of RabbitMQ's.
 * @param {string} method
 * @param {string} route
 * @param {object} [body]
 */
export async function api(method, route, body) {
  const headers = { "content-type": "application/json", authorization: `Basic ${btoa("operator:sesame")}` };
  const url = broker.url + (route.startsWith("/api/") ? route : `/api/v1${route}`);
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${route}: ${text}`);
  return text && JSON.parse(text);
}

/** @type {(queue: string, count?: number, message?: object) => Promise<void>} */
export async function publish(queue, count = 1, message = {}) {
  for (let sent = 0; sent < count; sent++) await api("POST", `/queues/${queue}/messages`, { body: "job", ...message });
}

/** @type {(queue: string, name: string, more?: object) => Promise<unknown>} */
export const createGroup = (queue, name, more) => api("POST", `/queues/${queue}/groups`, { name, ...more });

/** @type {(name: string, settings?: object) => Promise<unknown>} */
export const createQueue = (name, settings) => api("POST", "/queues", { name, settings });

/**
 * Takes messages as a plain consumer, whose group is `default`.
 * @type {(queue: string, outcome: "ack" | "reject", count?: number) => Promise<unknown>}
 */
export const work = (queue, outcome, count = 1) =>
  api("POST", `/api/queues/%2F/${queue}/get`, { count, ackmode: `${outcome}_requeue_false`, encoding: "auto" });

/**
 * Makes a queue with dead letters of the group `default`.
 * @type {(queue: string, count: number) => Promise<void>}
 */
export async function withDeadLetters(queue, count) {
  await createQueue(queue, { max_delivery_count: 3 });
  await publish(queue, count);
  await work(queue, "reject", count);
}

/** @param {() => Promise<boolean>} holds */
export async function until(holds) {
  const deadline = Date.now() + 30_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `in vain: ${holds}`);
    await setTimeout(50);
  }
}
