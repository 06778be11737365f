// Browses a queue's messages without consuming them.

/** @import { Message, MessagePage } from "../core/model.js" */

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { size } from "../core/format.js";
import { parameter, setParameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { bodyPreview, PREVIEW_BYTES } from "../parts/body.js";
import { button, form, input } from "../parts/controls.js";
import { Listing, PAGE_SIZE } from "../parts/listing.js";
import { listPanel } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { table } from "../parts/table.js";
import { messageLink, name, none, POSITIONS, time } from "../parts/text.js";

/** @param {string} queueName */
export function messages(queueName) {
  /** @type {Listing<MessagePage>} */
  const listing = new Listing(path`/queues/${queueName}/messages`);
  const browse = () => listing.load({ from: parameter("from"), max_body: PREVIEW_BYTES });
  return defineView({
    title: `Messages of ${queueName}`,
    section: "queues",
    load: () => Promise.all([loadQueue(queueName), browse()]),
    render: ([queue, page]) =>
      queueFrame(
        queue,
        "messages",
        listPanel("Messages", positionTools(page.end), messageTable(queueName, page.items), listing.pager(page)),
      ),
  });
}

/** @param {number} end */
function positionTools(end) {
  const startAt = (/** @type {string | number} */ position) => setParameter("from", String(position).trim());
  const hints = { placeholder: "From an offset, a time or 1h", "aria-label": "Start from", title: POSITIONS };
  const box = input("from", { ...hints, value: parameter("from") });
  return [
    form((fields) => startAt(fields("from")), { class: "actions" }, box, h("button", {}, "Go")),
    h(
      "div",
      { class: "actions" },
      button("Oldest", () => startAt("")),
      button("Newest", () => startAt(Math.max(end - PAGE_SIZE, 0))),
    ),
  ];
}

/**
 * @param {string} queue
 * @param {Message[]} rows
 */
function messageTable(queue, rows) {
  return table(rows, {
    key: (message) => message.offset,
    ifEmpty: parameter("from") ? "No messages from this position on." : "The queue holds no messages.",
    columns: [
      ["Message", (message) => messageLink(queue, message.offset), "wide"],
      ["Body", bodyPreview, "wide"],
      ["Key", (message) => (message.key ? name(message.key) : none())],
      ["Size", (message) => size(message.size), "number"],
      ["Stored", (message) => time(message.stored_at), "number"],
    ],
  });
}
