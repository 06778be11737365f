// Browses a queue's messages without consuming them.

/** @import { Message, MessagePage } from "../core/model.js" */

import { path, Refusal } from "../core/api.js";
import { h } from "../core/dom.js";
import { size, visible } from "../core/format.js";
import { parameter, setParameters } from "../core/place.js";
import { defineView } from "../core/view.js";
import { bodyPreview, PREVIEW_BYTES } from "../parts/body.js";
import { button, form, input } from "../parts/controls.js";
import { Listing } from "../parts/listing.js";
import { listPanel } from "../parts/panels.js";
import { timeInput, timePosition } from "../parts/position.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { table } from "../parts/table.js";
import { badge, messageLink, name, none, time } from "../parts/text.js";

/** @param {string} queueName */
export function messages(queueName) {
  /** @type {Listing<MessagePage>} */
  const listing = new Listing(path`/queues/${queueName}/messages`);
  const start = () => (parameter("from") === "newest" ? { newest: true } : { from: parameter("from") });
  // A bad position must leave the controls with which to choose another.
  const browse = () =>
    listing.load({ ...start(), max_body: PREVIEW_BYTES }).catch((error) => {
      if (error instanceof Refusal && error.status === 400) return error;
      throw error;
    });
  return defineView({
    title: `Messages of ${queueName}`,
    section: "queues",
    load: () => Promise.all([loadQueue(queueName), browse()]),
    render([queue, page]) {
      const content =
        page instanceof Refusal
          ? h("p", { class: "notice bad", role: "alert" }, visible(page.message))
          : [messageTable(queueName, page.items), listing.pager(page)];
      return queueFrame(queue, "messages", listPanel("Messages", positionTools(), content));
    },
  });
}

function positionTools() {
  const startAt = (/** @type {string} */ position) => setParameters({ from: position.trim() });
  const box = input("from", {
    placeholder: "From an offset, or 1h",
    "aria-label": "Start from",
    value: parameter("from"),
  });
  const onchange = (/** @type {{ target: HTMLInputElement }} */ event) => startAt(timePosition(event.target.value));
  return [
    form((fields) => startAt(fields("from")), { class: "actions" }, box, h("button", {}, "Go")),
    h("label", { class: "chooser" }, h("span", {}, "From a local time"), timeInput("time", { onchange })),
    h(
      "div",
      { class: "actions" },
      button("Oldest", () => startAt("")),
      button("Newest", () => startAt("newest")),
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
    ifEmpty:
      parameter("from") && parameter("from") !== "newest"
        ? "No messages from this position on."
        : "The queue holds no messages.",
    columns: [
      ["Message", ({ offset, kept }) => [messageLink(queue, offset), kept && badge("bad", "kept dead letter")], "wide"],
      ["Body", bodyPreview, "wide"],
      ["Key", (message) => (message.key ? name(message.key) : none())],
      ["Size", (message) => size(message.size), "number"],
      ["Stored", (message) => time(message.stored_at), "number"],
    ],
  });
}
