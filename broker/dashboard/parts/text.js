// Small pieces of text: names, links, badges and times.

/** @import { Child } from "../core/markup.js" */

import { h } from "../core/dom.js";
import { count, duration, localTime, relative, visible } from "../core/format.js";
import { may } from "../core/login.js";
import { href } from "../core/place.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * Something that a client named. Spaces at its ends are made visible, or it could not be told from others or clicked.
 * @param {string} text
 */
export const name = (text) =>
  h(
    "bdi",
    {},
    visible(text).replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length)),
  );

/** @param {string | null} text */
export const code = (text) => (text ? h("code", {}, name(text)) : none());

/** @type {(...text: Child[]) => Child} */
export const muted = (...text) => h("span", { class: "muted" }, text);

export const none = () => muted("–");

/** @type {(tone: Tone, text: Child) => Child} */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/**
 * Zeros recede, so that the eye finds what is not zero.
 * @type {(value: number, tone?: Tone) => Child}
 */
export const amount = (value, tone) => h("span", { class: value === 0 ? "muted" : tone }, count(value));

/** @param {number | null} ms */
export const age = (ms) => (ms === null ? none() : duration(ms));

/** @param {string} timestamp */
export const time = (timestamp) =>
  h("time", { datetime: timestamp, title: localTime(Date.parse(timestamp)) }, relative(timestamp));

/** @type {(text: Child, ...address: Parameters<typeof href>) => Child} */
export const link = (text, path, query) => h("a", { href: href(path, query) }, text);

/** @param {string} queue */
export const queueLink = (queue) => link(name(queue), ["queues", queue]);

/** @type {(queue: string, id: string) => Child} */
export const groupLink = (queue, id) => link(name(id), ["queues", queue, "groups", id]);

/** @type {(queue: string, offset: number) => Child} */
export function messageLink(queue, offset) {
  const id = name(`${queue}:${offset}`);
  return may.readMessages() ? link(id, ["queues", queue, "messages", offset]) : id;
}

/** @param {string} id A `message-id`. */
export function messageIdLink(id) {
  const colon = id.lastIndexOf(":");
  return messageLink(id.slice(0, colon), Number(id.slice(colon + 1)));
}

/** @type {(text: Child, queue: string, query?: Record<string, string>) => Child} */
export const deadLettersLink = (text, queue, query) =>
  may.readMessages() ? link(text, ["queues", queue, "dead-letters"], query) : text;

/** @param {import("../core/model.js").Owner} owner */
export const ownerBadge = (owner) =>
  ({
    file: badge("plain", "config file"),
    changed: badge("warn", "differs from the file"),
    built_in: badge("plain", "built in"),
    api: null,
  })[owner];

/** @param {string} client */
export const clientLink = (client) => link(name(client), ["connections"], { search: client });
