// Fields that choose a place in a queue. Its kind is chosen first, so digits are never taken for something else.

/** @import { Fields, Options } from "./controls.js" */

import { h } from "../core/dom.js";
import { field, input, select } from "./controls.js";

/** @type {Options} */
const KINDS = [
  ["time", "A time"],
  ["age", "Some time ago"],
  ["offset", "An offset"],
  ["first", "The oldest message"],
  ["next", "The end, after all messages"],
];

/**
 * The style sheet shows only the input for the kind that is chosen.
 * @param {string} label
 * @param {Options} more Further kinds, which come first.
 */
export const positionFields = (label, more = []) =>
  h(
    "div",
    { class: "position" },
    field(label, select([...more, ...KINDS], { name: "kind" })),
    h("div", { class: "time" }, field("Local time", timeInput("time"))),
    h("div", { class: "age" }, field("Age", input("age", { placeholder: "1h" }), "With its unit, such as 90s or 2d.")),
    h("div", { class: "offset" }, field("Offset", input("offset", { inputmode: "numeric" }))),
  );

/** @type {(name: string, props?: import("../core/markup.js").Props) => import("../core/markup.js").Child} */
export const timeInput = (name, props) => input(name, { type: "datetime-local", step: 1, ...props });

/** @param {string} local */
export const timePosition = (local) => (local ? new Date(local).toISOString() : "");

/**
 * The position as the API takes it, which is empty until its field is filled in.
 * @param {Fields} fields
 */
export function positionOf(fields) {
  const [kind, text] = [fields("kind"), fields(fields("kind")).trim()];
  if (kind === "time") return timePosition(text);
  if (kind === "age" && /^\d+$/.test(text)) throw new Error("An age needs its unit, such as 90s or 2d.");
  if (kind === "offset") return text && `offset=${text}`;
  return kind === "age" ? text : kind;
}
