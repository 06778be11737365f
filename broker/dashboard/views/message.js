// One message: what has become of it in each group, its body and its properties.

/** @import { Child } from "../core/markup.js" */
/** @import { DeadLetter, Message, MessageDetail } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { localTime, PROTOCOLS, size } from "../core/format.js";
import { go } from "../core/place.js";
import { defineView, redraw } from "../core/view.js";
import { act, actionButton } from "../parts/actions.js";
import { bodyBytes, bodyText, indentJson } from "../parts/body.js";
import { askToCancel } from "../parts/cancel.js";
import { button } from "../parts/controls.js";
import { empty, facts, heading, panel } from "../parts/panels.js";
import { askToDiscard, redrive } from "../parts/redrive.js";
import { standingsPanel, storyPanel } from "../parts/story.js";
import { badge, groupLink, link, messageLink, muted, name, queueLink, time } from "../parts/text.js";

const SHOWN_BYTES = 64 * 1024;
const NOT_STARTED = ["waiting", "delayed", "blocked", "rate-limited"];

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
    render(detail) {
      const { message_id, message, cancelled, groups } = detail;
      const trail = [link("Queues", ["queues"]), queueLink(queue), link("Messages", ["queues", queue, "messages"])];
      const letter = message?.dead_letter;
      const gone = cancelled ? "This message was cancelled." : "The queue no longer holds this message.";
      return [
        heading({ trail, title: name(message_id), actions: message && !letter && jobActions(queue, message, detail) }),
        letter && deadLetterPanel(queue, message, letter),
        (!letter || groups.length > 0) && standingsPanel(queue, detail),
        storyPanel(queue, detail),
        message ? [body(message), properties(message)] : panel({ title: "Body" }, empty(gone)),
      ];
    },
  });
}

/** @type {(queue: string, message: Message, detail: MessageDetail) => Child} */
function jobActions(queue, { message_id, offset, deliver_at }, { groups }) {
  const route = path`/queues/${queue}/messages/${offset}`;
  const makeDue = () => send("POST", `${route}/make-due`).then(() => `${message_id} is due now.`);
  const isDelayed = groups.length > 0 ? groups.some(({ state }) => state === "delayed") : deliver_at !== null;
  const waits = groups.length === 0 || groups.some(({ state }) => NOT_STARTED.includes(state));
  return [
    isDelayed && actionButton("Make due", () => act(makeDue)),
    waits && actionButton("Cancel the job", () => askToCancel(queue, offset), { kind: "danger" }),
  ];
}

/** @type {(holder: string, message: Message, letter: DeadLetter) => Child} */
function deadLetterPanel(holder, { message_id, offset: at, kept }, { reason, detail, queue, group, offset }) {
  const selection = { offsets: [at], in: holder };
  const leave = () => go(["queues", queue, "dead-letters"], { in: holder });
  // A message that is back in the queue where it once failed is a job again.
  const tools = holder !== queue &&
    !kept && [
      actionButton("Redrive", () => act(() => redrive(queue, selection, leave)), { kind: "primary" }),
      actionButton("Discard", () => askToDiscard(queue, selection, name(message_id), leave), { kind: "danger" }),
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
  const when = (/** @type {string | null} */ at) => at && [localTime(Date.parse(at)), " ", muted("(", time(at), ")")];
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
