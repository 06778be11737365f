// The form that publishes a message, on a page of its own or on a queue's tab.

/** @import { Published } from "../core/model.js" */
/** @import { Fields } from "../parts/controls.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { defineView } from "../core/view.js";
import { field, form, input, select } from "../parts/controls.js";
import { act } from "../parts/feedback.js";
import { heading } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";

const ENCODINGS = Object.entries({ text: "Text", base64: "Base64" });

export function publish() {
  return defineView({
    title: "Publish",
    section: "publish",
    load: async () => null,
    render: () => [heading({ title: "Publish" }), publishForm()],
  });
}

/** @param {string} name */
export function publishTo(name) {
  return defineView({
    title: `Publish to ${name}`,
    section: "queues",
    load: () => loadQueue(name),
    render: (queue) => queueFrame(queue, "publish", publishForm(name)),
  });
}

/** @param {string} [queue] */
function publishForm(queue) {
  /** @type {(name: string, rows: number, placeholder?: string) => import("../core/markup.js").Child} */
  const lines = (name, rows, placeholder) => h("textarea", { name, rows, placeholder, spellcheck: "false" });
  const options =
    "One a line. The publisher options are ordering-key, fairness-key, delay, deliver-at, dedup-id and cancel-id.";
  return form(
    (fields) => act(() => submit(queue ?? fields("queue"), fields)),
    { class: "panel form", "aria-label": "Publish a message" },
    h(
      "div",
      { class: "fields" },
      queue === undefined && field("Queue", input("queue", { required: true }), "It is created if it is missing."),
      field("Routing key", input("key"), "Optional: what groups filter on, such as eu/paris."),
    ),
    field("Body", lines("body", 8)),
    h(
      "div",
      { class: "fields" },
      field("Encoding", select(ENCODINGS, { name: "encoding" })),
      field("Content type", input("content_type")),
      field("Correlation id", input("correlation_id")),
    ),
    field("Headers", lines("headers", 3, "name: value"), options),
    h("div", { class: "actions" }, h("button", { class: "primary" }, "Publish")),
  );
}

/**
 * @param {string} queue
 * @param {Fields} fields
 */
async function submit(queue, fields) {
  const optional = ["key", "content_type", "correlation_id"].map((name) => [name, fields(name) || undefined]);
  const message = {
    ...Object.fromEntries(optional),
    body: fields("body"),
    encoding: fields("encoding"),
    headers: parseHeaders(fields("headers")),
  };
  /** @type {Published} */
  const { message_id, duplicate } = await send("POST", path`/queues/${queue}/messages`, message, { return_id: true });
  if (duplicate) return `It is a duplicate of ${message_id ?? "an earlier message"}, and was not stored again.`;
  return `Published to ${queue}${message_id ? ` as ${message_id}` : ""} at ${new Date().toLocaleTimeString()}.`;
}

/** @param {string} text */
function parseHeaders(text) {
  const headers = new Map();
  for (const line of text.split("\n").filter((each) => each.trim())) {
    const [, name, value] = /^\s*([^:]*[^:\s])\s*:(.*)$/s.exec(line) ?? [];
    if (!name) throw new Error(`The header "${line}" is not written as name: value.`);
    if (headers.has(name)) throw new Error(`The header "${name}" is given twice.`);
    headers.set(name, value?.trim());
  }
  return Object.fromEntries(headers);
}
