// Calls to the broker's HTTP API, within the virtual host that the address names.

import { here } from "./place.js";

const READ_TIMEOUT_MS = 10_000;
/** With the second, the broker does not have the browser prompt for a password. */
const HEADERS = { "content-type": "application/json", "x-requested-with": "dashboard" };

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The broker did not answer, or is not serving. */
export class Unreachable extends Error {
  /**
   * @param {string} message
   * @param {string} [code]
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** The request cannot be carried out, and the message says why. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {string} [code]
   */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/**
 * A browser would resolve `.` and `..` as directories however they are encoded, so the API takes a NUL before a name.
 * @param {string | number} name
 */
const segment = (name) => encodeURIComponent(/^\.\.?$/.test(String(name)) ? `\0${name}` : name);

/**
 * A template tag that encodes each name in a path.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(segment));

/**
 * @template Reply
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<Reply>}
 */
export const get = (route, query = {}) => call(route, query, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

/**
 * @template Reply
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @param {Query} query
 * @returns {Promise<Reply>}
 */
export function send(method, route, body, query = {}) {
  return call(route, query, { method, body: body && JSON.stringify(body) });
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {RequestInit} request
 */
async function call(route, query, request) {
  const given = Object.entries({ vhost: here().vhost, ...query }).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const { response, text } = await exchange(`api/v1${route}?${search}`, request);
  const reply = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : undefined;
  if (response.ok) return reply;
  const message = reply?.error?.message ?? `The answer had status ${response.status}.`;
  if ([502, 503, 504].includes(response.status)) throw new Unreachable(message, reply?.error?.code);
  throw new Refusal(response.status, message, reply?.error?.code);
}

/**
 * @param {string} url
 * @param {RequestInit} request
 */
async function exchange(url, request) {
  try {
    const response = await fetch(url, { cache: "no-store", headers: HEADERS, ...request });
    return { response, text: await response.text() };
  } catch {
    throw new Unreachable(`No answer from ${location.host}.`);
  }
}
