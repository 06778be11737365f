// The heading and tabs that a queue's pages share.

/** @import { Child } from "../core/markup.js" */
/** @import { Holder, Page, Queue, QueueDetail } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { may } from "../core/login.js";
import { go, href } from "../core/place.js";
import { actionButton } from "./actions.js";
import { askToCancelById } from "./cancel.js";
import { confirmThen } from "./dialog.js";
import { impact } from "./impact.js";
import { heading } from "./panels.js";
import { badge, link, name } from "./text.js";

/** @typedef {QueueDetail & { letters: number }} FramedQueue `letters` includes those behind a dead-letter exchange. */

/**
 * The queues that may hold a queue's dead letters, and how many they do.
 * @param {string} queue
 * @param {string} [group]
 */
export async function loadHolders(queue, group) {
  /** @type {Page<Holder>} */
  const { items } = await get(path`/queues/${queue}/dead-letter-queues`, { group });
  return { holders: items, letters: items.reduce((sum, holder) => sum + holder.dead_letters, 0) };
}

/** @type {(name: string) => Promise<FramedQueue>} */
export async function loadQueue(name) {
  /** @type {QueueDetail} */
  const queue = await get(path`/queues/${name}`);
  return {
    ...queue,
    letters: queue.dead_letter_exchange === null ? queue.dead_letters : (await loadHolders(name)).letters,
  };
}

/** @param {Queue} queue */
export const queueBadges = ({ type, quorum, durable, exclusive }) => [
  type === "stream" && badge("info", "stream"),
  quorum && badge("info", "quorum"),
  !durable && badge("plain", "transient"),
  exclusive && badge("plain", "exclusive"),
];

/**
 * @param {FramedQueue} queue
 * @param {string} current The last part of the tab's path.
 * @param {Child[]} content
 */
export function queueFrame(queue, current, ...content) {
  /** @type {(page: string, ...label: Child[]) => Child} */
  const tab = (page, ...label) => {
    const address = href(["queues", queue.name, page].filter(Boolean));
    return h("a", { class: "tab", href: address, "aria-current": page === current && "page" }, label);
  };
  const letters = queue.letters + queue.kept_dead_letters;
  const tabs = [
    tab("", "Summary"),
    may.readMessages() && tab("messages", "Messages"),
    may.readMessages() && tab("dead-letters", "Dead letters", letters > 0 && [" ", badge("bad", count(letters))]),
    may.change() && tab("publish", "Publish"),
    tab("settings", "Settings"),
  ];
  const actions = [
    queue.type === "classic" && actionButton("Cancel jobs", () => askToCancelById(queue.name)),
    actionButton("Purge", () => purge(queue.name), { kind: "danger" }),
    actionButton("Delete", () => remove(queue.name), { kind: "danger" }),
  ];
  return [
    heading({ trail: [link("Queues", ["queues"])], title: name(queue.name), badges: queueBadges(queue), actions }),
    h("nav", { class: "tabs", "aria-label": "This queue" }, tabs),
    content,
  ];
}

/** @param {string} queue */
function purge(queue) {
  const preview = () => impact(queue, { action: "purge" });
  confirmThen("Purge", name(queue), preview, async (_, { shown }) => {
    /** @type {{ removed: number }} */
    const { removed } = await send("POST", path`/queues/${queue}/purge`, undefined, { until: shown.offset });
    return removed > 0 ? `Purged ${plural(removed, "message")}.` : { warning: "There was nothing to purge." };
  });
}

/** @param {string} queue */
function remove(queue) {
  const preview = () => impact(queue, { action: "delete" });
  confirmThen("Delete", name(queue), preview, async () => {
    /** @type {{ removed: number }} */
    const { removed } = await send("DELETE", path`/queues/${queue}`);
    go(["queues"]);
    return `Deleted ${queue} and ${plural(removed, "message")}.`;
  });
}
