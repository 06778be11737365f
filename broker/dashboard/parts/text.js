// Small pieces of text: names, links, badges and times.

/** @import { Child } from "../core/markup.js" */

import { h } from "../core/dom.js";
import { count, duration, relative, visible } from "../core/format.js";
import { href } from "../core/place.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * Something that a client named.
 * @param {string} text
 */
export const name = (text) => h("bdi", {}, visible(text));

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
export const time = (timestamp) => h("time", { datetime: timestamp, title: timestamp }, relative(timestamp));

/** @type {(text: Child, ...address: Parameters<typeof href>) => Child} */
export const link = (text, path, query) => h("a", { href: href(path, query) }, text);

/** @param {string} queue */
export const queueLink = (queue) => link(name(queue), ["queues", queue]);

/** @type {(queue: string, id: string) => Child} */
export const groupLink = (queue, id) => link(name(id), ["queues", queue, "groups", id]);

/** @type {(queue: string, offset: number) => Child} */
export const messageLink = (queue, offset) => link(name(`${queue}:${offset}`), ["queues", queue, "messages", offset]);

/** @param {string} client */
export const clientLink = (client) => link(name(client), ["connections"], { search: client });

/** The ways to name a place in a queue. */
export const POSITIONS = "first, last, next, an offset, an age such as 1h, or a time such as 2030-01-31T03:00:00Z";
