// The blocks that pages are made of.

/** @import { Child } from "../core/markup.js" */

import { h } from "../core/dom.js";

/** @param {{ trail?: Child[], title: Child, badges?: Child, actions?: Child }} parts */
export function heading({ trail = [], title, badges, actions }) {
  const steps = trail.map((step) => h("li", {}, step));
  return h(
    "header",
    { class: "heading" },
    steps.length > 0 && h("nav", { class: "trail", "aria-label": "Breadcrumb" }, h("ol", {}, steps)),
    h("div", { class: "title" }, h("h1", {}, title), badges),
    h("div", { class: "actions" }, actions),
  );
}

/** @type {(head: { title: string, tools?: Child }, ...content: Child[]) => Child} */
export const panel = ({ title, tools }, ...content) =>
  h(
    "section",
    { class: "panel", "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, tools)),
    content,
  );

/** @type {(label: string, tools: Child, ...content: Child[]) => Child} */
export const listPanel = (label, tools, ...content) =>
  h("section", { class: "panel", "aria-label": label }, h("div", { class: "toolbar" }, tools), content);

/** @type {(...text: Child[]) => Child} */
export const empty = (...text) => h("p", { class: "empty" }, text);

/** @param {[label: string, value: Child, note?: Child][]} figures */
export function tiles(figures) {
  const items = figures.map(([label, value, note]) =>
    h("div", {}, h("dt", {}, label), h("dd", { class: "figure" }, value), h("dd", { class: "muted" }, note)),
  );
  return h("dl", { class: "tiles" }, items);
}

/**
 * Labelled values, leaving out those that are not there.
 * @param {[label: Child, value: Child][]} pairs
 */
export function facts(pairs) {
  const items = pairs.map(([label, value]) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}
