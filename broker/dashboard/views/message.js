// One message: what has become of it in each group, its body and its properties.

/** @import { Child } from "../core/markup.js" */
/** @import { DeadLetter, Message, MessageDetail, Standing } from "../core/model.js" */

import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, PROTOCOLS, size } from "../core/format.js";
import { go } from "../core/place.js";
import { defineView, redraw } from "../core/view.js";
import { bodyBytes, bodyText, indentJson } from "../parts/body.js";
import { button } from "../parts/controls.js";
import { act } from "../parts/feedback.js";
import { empty, facts, heading, panel } from "../parts/panels.js";
import { discard, redrive } from "../parts/redrive.js";
import { table } from "../parts/table.js";
import { badge, clientLink, groupLink, link, messageLink, muted, name, queueLink, time } from "../parts/text.js";

const SHOWN_BYTES = 64 * 1024;

/** @type {Record<Standing["state"], import("../parts/text.js").Tone>} */
const TONES = {
  waiting: "plain",
  delayed: "plain",
  blocked: "warn",
  "rate-limited": "warn",
  held: "info",
  settled: "good",
  cancelled: "plain",
  dead: "bad",
  kept: "bad",
  filtered: "plain",
  removed: "plain",
};

/**
 * @param {string} queue
 * @param {string} offset
 */
export function message(queue, offset) {
  /** @type {(max_body: number) => Promise<MessageDetail>} */
  const read = (max_body) => get(path`/queues/${queue}/messages/${offset}`, { max_body });
  const body = bodyPanel(read);
  return defineView({
    title: `${queue}:${offset}`,
    section: "queues",
    load: () => read(SHOWN_BYTES),
    render({ message_id, message, cancelled, groups }) {
      const trail = [link("Queues", ["queues"]), queueLink(queue), link("Messages", ["queues", queue, "messages"])];
      const letter = message?.dead_letter;
      const gone = cancelled ? "This message was cancelled." : "The queue no longer holds this message.";
      return [
        heading({ trail, title: name(message_id) }),
        letter && deadLetterPanel(queue, message, letter),
        (!letter || groups.length > 0) && panel({ title: "In each group" }, standingTable(queue, groups)),
        message ? [body(message), properties(message)] : panel({ title: "Body" }, empty(gone)),
      ];
    },
  });
}

/**
 * @param {string} queue
 * @param {Standing[]} standings
 */
function standingTable(queue, standings) {
  return table(standings, {
    key: (standing) => standing.group,
    ifEmpty: "The queue has no groups.",
    columns: [
      ["Group", (standing) => groupLink(queue, standing.group), "wide"],
      ["State", ({ state }) => badge(TONES[state], state)],
      ["Detail", (standing) => explain(queue, standing), "wide"],
      ["Deliveries", ({ delivery_count }) => (delivery_count ? count(delivery_count) : muted("–")), "number"],
    ],
  });
}

/** @type {(queue: string, standing: Standing) => Child} */
function explain(queue, { state, holder, until_at, blocked_by, dead_letter_offset }) {
  if (holder !== null) return ["Held by ", clientLink(holder), until_at && ["; the lease ends ", time(until_at)]];
  if (blocked_by !== null) return ["Behind ", messageLink(queue, blocked_by), ", which has the same ordering key"];
  if (dead_letter_offset !== null) return ["See why in ", messageLink(`${queue}.dlq`, dead_letter_offset)];
  if (until_at !== null) return ["Due ", time(until_at)];
  if (state === "rate-limited") return "It waits for a limit of the group or of its fairness key";
  if (state === "cancelled") return "It was cancelled before it started";
  if (state === "kept") return "It is a dead letter that waits for a route with room";
  if (state === "removed") return "It was purged or dropped before the group had it";
  return state === "filtered" ? "Its key does not match the group's filter" : null;
}

/** @type {(holder: string, message: Message, letter: DeadLetter) => Child} */
function deadLetterPanel(holder, { message_id, offset: at }, { reason, detail, queue, group, offset }) {
  const selection = { offsets: [at] };
  const leave = () => go(["queues", queue, "dead-letters"]);
  // A dead-letter exchange can route it to any queue, and there the offset would select some other dead letter.
  const tools = holder === `${queue}.dlq` && [
    button("Redrive", () => act(() => redrive(queue, selection, leave)), { kind: "primary" }),
    button("Discard", () => discard(queue, selection, name(message_id), leave), { kind: "danger" }),
  ];
  return panel(
    { title: "Why it failed", tools },
    facts([
      ["Reason", badge("bad", name(reason))],
      ["The consumer said", detail && h("span", { class: "verbatim" }, detail)],
      ["Group", group && groupLink(queue, group)],
      ["Original", offset === null ? queueLink(queue) : messageLink(queue, offset)],
    ]),
  );
}

/** @param {(max_body: number) => Promise<MessageDetail>} read */
function bodyPanel(read) {
  let asSent = false;
  const toggle = () => {
    asSent = !asSent;
    redraw();
  };
  return (/** @type {Message} */ message) => {
    const text = bodyText(message);
    const indented = indentJson(text);
    const tools = [
      message.truncated && muted(`The first ${size(SHOWN_BYTES)} of ${size(message.size)}`),
      indented && button(asSent ? "Indent" : "Show as sent", toggle),
      message.size > 0 && button("Download", () => act(async () => save(await read(message.size)))),
    ];
    const shown = h("pre", { class: message.encoding, tabindex: "0" }, asSent ? text : (indented ?? text));
    return panel({ title: "Body", tools }, message.size > 0 ? shown : empty("The body is empty."));
  };
}

/** @param {MessageDetail} detail */
function save({ message_id, message }) {
  if (!message) throw new Error("The queue no longer holds this message.");
  const bytes = bodyBytes(message);
  const url = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href: url, download: message_id }).click();
  URL.revokeObjectURL(url);
  if (message.truncated) throw new Error(`The broker gave only the first ${size(bytes.length)}.`);
  return `Downloaded ${size(bytes.length)}.`;
}

/** @param {Message} message */
function properties(message) {
  const verbatim = (/** @type {string | null} */ text) => text !== null && h("span", { class: "verbatim" }, text);
  const when = (/** @type {string | null} */ at) => at && [at, " ", muted("(", time(at), ")")];
  const headers = facts(message.headers.map((header) => [name(header.name), verbatim(header.value)]));
  const known = facts([
    ["Stored", when(message.stored_at)],
    ["Due", when(message.deliver_at)],
    ["Protocol", PROTOCOLS[message.protocol]],
    ["Size", size(message.size)],
    ["Key", verbatim(message.key || null)],
    ["Ordering key", verbatim(message.ordering_key)],
    ["Content type", verbatim(message.content_type)],
    ["Correlation id", verbatim(message.correlation_id)],
    ["Reply to", verbatim(message.reply_to)],
  ]);
  return h(
    "div",
    { class: "side-by-side" },
    panel({ title: "Properties" }, known),
    panel({ title: "Headers" }, message.headers.length > 0 ? headers : empty("No headers.")),
  );
}
