// Calls to the broker's HTTP API, within the virtual host that the address names.

import { here } from "./place.js";

const READ_TIMEOUT_MS = 5000;

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The broker did not answer, or is not serving. */
export class Unreachable extends Error {}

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
 * A template tag that encodes each name in a path.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/**
 * @template Reply
 * @param {string} route
 * @param {Query} query
 * @returns {Promise<Reply>}
 */
export const get = (route, query = {}) => call(route, query, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

/**
 * @template Reply
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @param {Query} query
 * @returns {Promise<Reply>}
 */
export function send(method, route, body, query = {}) {
  const content = body && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  return call(route, query, { method, ...content });
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {RequestInit} request
 */
async function call(route, query, request) {
  // A browser resolves these as directories, encoded or not, and would reach some other route.
  if (route.split("/").some((name) => name === "." || name === "..")) {
    throw new Refusal(400, "A browser cannot ask for a name that is only dots.");
  }
  const given = Object.entries({ vhost: here().vhost, ...query }).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const { response, text } = await exchange(`api/v1${route}?${search}`, request);
  const reply = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : undefined;
  if (response.ok) return reply;
  const message = reply?.error?.message ?? `The answer had status ${response.status}.`;
  if ([502, 503, 504].includes(response.status)) throw new Unreachable(message);
  throw new Refusal(response.status, message, reply?.error?.code);
}

/**
 * @param {string} url
 * @param {RequestInit} request
 */
async function exchange(url, request) {
  try {
    const response = await fetch(url, { cache: "no-store", ...request });
    return { response, text: await response.text() };
  } catch {
    throw new Unreachable(`No answer from ${location.host}.`);
  }
}
