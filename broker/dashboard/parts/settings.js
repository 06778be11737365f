// Queue settings, between the API's nested objects and the dotted keys that people read and type.

/** @import { Settings } from "../core/model.js" */

/** Stands for the empty text, such as the default exchange's name. An empty field means no value at all. */
const EMPTY = '""';

/**
 * @param {Settings} settings
 * @returns {[key: string, value: string][]} Without the keys that have no value.
 */
export function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([key, value]) => {
    if (value === null) return [];
    const isSection = typeof value === "object" && !Array.isArray(value);
    return isSection ? flatten(value, `${prefix}${key}.`) : [[prefix + key, value === "" ? EMPTY : String(value)]];
  });
}

/**
 * The broker reads each value from its text, as in the configuration file. An empty one unsets its key.
 * @param {[key: string, value: string][]} pairs
 */
export function nest(pairs) {
  /** @type {Settings} */
  const settings = Object.create(null);
  for (const [key, typed] of pairs) {
    const [text, [, section, name = key] = []] = [typed.trim(), /^([^.]*)\.(.*)$/s.exec(key) ?? []];
    const single = text === EMPTY ? "" : text || null;
    const value = key === "topics" && text ? text.split(",").map((filter) => filter.trim()) : single;
    if (section === undefined) settings[name] = value;
    else settings[section] = Object.assign({}, settings[section], { [name]: value });
  }
  return settings;
}

/** @type {Record<string, string>} */
export const MEANINGS = {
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
  dead_letter_exchange: 'The exchange that dead letters go to. Write "" for the default exchange.',
  dead_letter_routing_key: "The routing key that they get.",
  dead_letter_strategy: "at-least-once keeps a dead letter until it has a route with room.",
  dead_letter_refused: "Whether a publish that a full queue refuses becomes a dead letter.",
  delivery_limit: "How often a message may be delivered again. It replaces max_delivery_count.",
  max_priority: "The highest priority that a new message can have.",
  single_active_consumer: "Whether only one member of a group at a time gets messages.",
  ack_timeout: "A consumer that keeps a delivery unsettled for this long loses its channel or link.",
  rate_limit: "How many deliveries each group may start, such as 20/s.",
  burst: "How many of those may start at once after a quiet time.",
  max_in_flight: "How many unsettled deliveries each group may have.",
  "per_key.rate_limit": "How many deliveries each fairness key may start, such as 600/m.",
  "per_key.burst": "How many of those may start at once after a quiet time.",
  "per_key.max_in_flight": "How many unsettled deliveries each fairness key may have.",
  topics: "Ordinary MQTT topics that the queue stores, with commas between them.",
};
