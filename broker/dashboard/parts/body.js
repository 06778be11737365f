// A message's body: one line for a table, or the whole as text, indented JSON or a hex dump.

/** @import { Message } from "../core/model.js" */

import { h } from "../core/dom.js";
import { size, visible } from "../core/format.js";
import { muted } from "./text.js";

export const PREVIEW_BYTES = 160;
export const ENCODINGS = Object.entries({ text: "Text", base64: "Base64" });
const MAX_INDENT = 32;

/** @param {Pick<Message, "size" | "encoding" | "body" | "truncated">} message */
export function bodyPreview(message) {
  if (message.size === 0) return muted("empty");
  if (message.encoding === "base64") return muted(`${size(message.size)} of binary data`);
  return h("code", { class: "preview" }, visible(message.body), message.truncated && "…");
}

/** @param {Message} message */
export function bodyBytes({ body, encoding }) {
  return encoding === "text" ? new TextEncoder().encode(body) : Uint8Array.from(atob(body), (c) => c.charCodeAt(0));
}

/** @param {Message} message */
export const bodyText = (message) => (message.encoding === "text" ? message.body : hexDump(bodyBytes(message)));

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = Array.from({ length: Math.ceil(bytes.length / 16) }, (_, line) => {
    const row = [...bytes.subarray(line * 16, line * 16 + 16)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    return `${(line * 16).toString(16).padStart(6, "0")}  ${hex.padEnd(47)}  ${text}`;
  });
  return lines.join("\n");
}

/**
 * Changes only white space: parsing and printing would round a 64-bit id. Gives nothing for what is not JSON.
 * @param {string} text
 */
export function indentJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  let depth = 0;
  const newLine = (/** @type {number} */ step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  };
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token.trim();
  });
}
