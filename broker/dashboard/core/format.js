// Numbers, sizes and times as people read them.

import { now } from "./clock.js";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const TWO_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} value */
export const rate = (value) => `${(value < 10 ? TWO_DIGITS : WHOLE).format(value)}/s`;

/**
 * In the browser's time zone, and with the date unless that is today.
 * @param {number} ms
 */
export function localTime(ms) {
  const isToday = new Date(ms).toDateString() === new Date(now()).toDateString();
  return new Date(ms).toLocaleString(undefined, { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${TENTHS.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * The two largest units: `45s`, `3m 5s`, `2d 4h`.
 * @param {number} ms
 */
export function duration(ms) {
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86_400)];
  if (days) return `${days}d ${hours % 24}h`;
  if (hours) return `${hours}h ${minutes % 60}m`;
  return minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {string} timestamp */
export function relative(timestamp) {
  const ahead = Date.parse(timestamp) - now();
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

const UNSAFE = /[\p{Control}\p{Bidi_Control}\u2028\u2029\u200b\u2060\ufeff]/gu;
/** @type {Record<string, string>} */
const SHORT_ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/**
 * Spells out what would break a line, reorder it or hide in it, as the command line does.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(UNSAFE, (c) => SHORT_ESCAPES[c] ?? `\\u{${c.charCodeAt(0).toString(16)}}`);

export const PROTOCOLS = { mqtt: "MQTT", amqp091: "AMQP 0.9.1", amqp10: "AMQP 1.0" };
