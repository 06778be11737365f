// A queue's settings, where each comes from, and a way to change those that the configuration file leaves open.

/** @import { QueueDetail, Settings } from "../core/model.js" */

import { path, Refusal, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { defineView } from "../core/view.js";
import { button, field, input } from "../parts/controls.js";
import { ask } from "../parts/feedback.js";
import { panel } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { table } from "../parts/table.js";
import { badge, muted, name as nameOf } from "../parts/text.js";

/** @type {Record<string, string>} */
const MEANINGS = {
  visibility_timeout: "A delivery that is not settled in this time is offered again.",
  max_delivery_count: "This many failures make a message a dead letter.",
  "retry.initial_backoff": "The wait after a first failure, such as 1s. With 0s, the second wait is 1s.",
  "retry.multiplier": "How much longer each further wait is.",
  "retry.max_backoff": "The longest wait between tries, such as 5m.",
  "retention.max_age": "Older messages are dropped, such as after 7d.",
  "retention.max_bytes": "The most that the queue may hold, such as 10GiB.",
  "retention.max_messages": "The most messages that the queue may hold.",
  overflow: "What a full queue does: refuse or drop-oldest.",
  default_prefetch: "Unsettled deliveries that an MQTT member may hold.",
  steal_enabled: "Whether slow members are sent less, and idle ones take jobs from stalled ones.",
  steal_interval: "Nothing is stolen from a member whose jobs take up to this long.",
  consumer_timeout: "A member that let a lease expire is disconnected after this much silence.",
  group_expiry: "A group that nobody named is deleted after this long without members.",
  auto_commit_interval: "How often a stream group's position is stored.",
  dedup_window: "How long a dedup-id is remembered.",
  dedup_max_ids: "How many of them are remembered at most.",
  message_ttl: "A message expires this long after it arrived.",
  expires: "The queue is deleted after this long without a consumer.",
  dead_letter_exchange: "The exchange that dead letters go to.",
  dead_letter_routing_key: "The routing key that they get.",
  dead_letter_strategy: "at-least-once keeps a dead letter until it has a route with room.",
  dead_letter_refused: "Whether a publish that a full queue refuses becomes a dead letter.",
  delivery_limit: "How often a message may be delivered again. It replaces max_delivery_count.",
  max_priority: "The highest priority that a new message can have.",
  single_active_consumer: "Whether only one member of a group at a time gets messages.",
  topics: "Ordinary MQTT topics that the queue stores, with commas between them.",
};

const READING_MS = 700;
const SOURCES = { argument: "client argument", file: "config file" };

/** @param {string} name */
export function settings(name) {
  return defineView({
    title: `Settings of ${name}`,
    section: "queues",
    load: () => loadQueue(name),
    render: (queue) => queueFrame(queue, "settings", panel({ title: "Settings" }, settingTable(queue))),
  });
}

/**
 * @param {Settings} settings
 * @returns {[key: string, value: string][]} With dots in the keys of what was nested.
 */
function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([key, value]) => {
    if (value === null) return [];
    const isSection = typeof value === "object" && !Array.isArray(value);
    return isSection ? flatten(value, `${prefix}${key}.`) : [[prefix + key, String(value)]];
  });
}

/** @param {QueueDetail} queue */
function settingTable(queue) {
  const values = new Map(flatten(queue.settings));
  const own = new Map(flatten(queue.own_settings));
  const isConfigured = (/** @type {string} */ key) => queue.configured.some((each) => `${key}.`.startsWith(`${each}.`));
  const source = (/** @type {string} */ key) => {
    const setting = queue.sources.find((each) => each.key === key);
    if (!setting || setting.source === "default") return muted("default");
    if (setting.source === "policy") return [badge("plain", "policy"), " ", nameOf(setting.policy ?? "")];
    return setting.source === "api" ? badge("info", "this queue") : badge("plain", SOURCES[setting.source]);
  };
  const changeButton = (/** @type {string} */ key) =>
    !isConfigured(key) && button("Change", () => change(queue.name, key, own, values), { label: `Change ${key}` });
  return table([...new Set([...Object.keys(MEANINGS), ...values.keys()])], {
    key: (key) => key,
    ifEmpty: null,
    columns: [
      ["Setting", (key) => [h("code", {}, key), h("div", { class: "muted" }, MEANINGS[key])], "wide"],
      ["Value", (key) => values.get(key) ?? muted("not set")],
      ["Set by", source],
      ["Actions", changeButton, "buttons"],
    ],
  });
}

/** @type {(queue: string, key: string, own: Map<string, string>, values: Map<string, string>) => void} */
function change(queue, key, own, values) {
  const box = input("value", { value: own.get(key), placeholder: values.get(key) });
  const content = [h("p", {}, MEANINGS[key]), field("Value", box, "Leave it empty for the default.")];
  /** @type {string | undefined} */
  let warnedOf;
  ask({ title: `Change ${key}`, content, verb: "Save" }, async (fields) => {
    const text = fields("value").trim();
    const value = key === "topics" && text ? text.split(",").map((filter) => filter.trim()) : typed(text);
    const patch = key.split(".").reduceRight((inner, name) => ({ [name]: inner }), value);
    try {
      const query = { confirm: text === warnedOf };
      await send("PATCH", path`/queues/${queue}/settings`, /** @type {Settings} */ (patch), query);
    } catch (error) {
      if (!(error instanceof Refusal && error.code === "would-drop-messages")) throw error;
      // A double click must not confirm what nobody has read.
      setTimeout(() => {
        warnedOf = text;
      }, READING_MS);
      throw new Refusal(error.status, `${error.message}. To go ahead, save again`);
    }
    return `Saved ${key}.`;
  });
}

/**
 * Reads a value as the configuration file would. Null unsets.
 * @param {string} text
 * @returns {Settings[string]}
 */
function typed(text) {
  if (text === "") return null;
  if (text === "true" || text === "false") return text === "true";
  return /^\d+(\.\d+)?$/.test(text) ? Number(text) : text;
}
