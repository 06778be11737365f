// The form that publishes a message, on a page of its own or on a queue's tab.

/** @import { Published } from "../core/model.js" */
/** @import { Fields } from "../parts/controls.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { defineView } from "../core/view.js";
import { act, isBusy } from "../parts/actions.js";
import { ENCODINGS } from "../parts/body.js";
import { field, form, given, input, pairsOf, select, sideBySide, textArea } from "../parts/controls.js";
import { heading } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";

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
  const options =
    "One a line. The publisher options are ordering-key, fairness-key, delay, deliver-at, dedup-id and cancel-id.";
  return form(
    (fields) => act(() => submit(queue ?? fields("queue"), fields)),
    { class: "panel form", "aria-label": "Publish a message" },
    sideBySide(
      queue === undefined && field("Queue", input("queue", { required: true }), "It is created if it is missing."),
      field("Routing key", input("key"), "Optional: what groups filter on, such as eu/paris."),
    ),
    field("Body", textArea("body", 8)),
    sideBySide(
      field("Encoding", select(ENCODINGS, { name: "encoding" })),
      field("Content type", input("content_type")),
      field("Correlation id", input("correlation_id")),
    ),
    field("Headers", textArea("headers", 3, { placeholder: "name: value" }), options),
    h("div", { class: "actions" }, h("button", { class: "primary", "aria-disabled": isBusy() && "true" }, "Publish")),
  );
}

/** @type {(queue: string, fields: Fields) => Promise<import("../parts/actions.js").Outcome>} */
async function submit(queue, fields) {
  const message = {
    ...given(fields, "key", "content_type", "correlation_id", "encoding"),
    body: fields("body"),
    headers: pairsOf(fields("headers")),
  };
  /** @type {Published} */
  const { message_id, duplicate } = await send("POST", path`/queues/${queue}/messages`, message, { return_id: true });
  if (duplicate) return { warning: `Not stored: it repeats the dedup-id of ${message_id ?? "an earlier message"}.` };
  return `Published to ${queue}${message_id ? ` as ${message_id}` : ""}.`;
}
