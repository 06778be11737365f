// Buttons and form fields.

/** @import { Child, Props } from "../core/markup.js" */

import { h } from "../core/dom.js";

/** @typedef {(name: string) => string} Fields The text of a form's fields, by name. */
/** @typedef {[value: string, label: string][]} Options */

/**
 * One that is off can still hold the focus, which a disabled one would drop.
 * @param {Child} text
 * @param {() => unknown} onclick
 * @param {{ kind?: "primary" | "danger", off?: boolean, label?: string }} look
 */
export function button(text, onclick, { kind, off, label } = {}) {
  const state = off ? { "aria-disabled": "true" } : { onclick: () => void onclick() };
  return h("button", { type: "button", class: kind, "aria-label": label, ...state }, text);
}

/**
 * @param {(fields: Fields) => unknown} submit
 * @param {Props} props
 * @param {Child[]} content
 */
export function form(submit, props, ...content) {
  const onsubmit = (/** @type {SubmitEvent & { target: HTMLFormElement }} */ event) => {
    event.preventDefault();
    submit(fieldsOf(event.target));
  };
  return h("form", { ...props, onsubmit }, content);
}

/** @type {(form: HTMLFormElement) => Fields} */
export function fieldsOf(form) {
  const data = new FormData(form);
  return (name) => String(data.get(name) ?? "");
}

/**
 * The fields that are filled in, for the body of a request.
 * @type {(fields: Fields, ...names: string[]) => Record<string, string | undefined>}
 */
export const given = (fields, ...names) => Object.fromEntries(names.map((name) => [name, fields(name) || undefined]));

/** @param {string} text */
export const linesOf = (text) => text.split(/\r?\n/).filter((line) => line.trim());

/**
 * Reads lines of the form `name: value`.
 * @param {string} text
 * @returns {Record<string, string>}
 */
export function pairsOf(text) {
  const pairs = new Map();
  for (const line of linesOf(text)) {
    const [, name, value] = /^\s*([^:]*[^:\s])\s*:(.*)$/s.exec(line) ?? [];
    if (!name) throw new Error(`The line "${line}" is not written as name: value.`);
    if (pairs.has(name)) throw new Error(`"${name}" is given twice.`);
    pairs.set(name, value?.trim());
  }
  return Object.fromEntries(pairs);
}

/** @param {Iterable<[string, string]>} pairs */
export const pairsText = (pairs) => [...pairs].map(([name, value]) => `${name}: ${value}`).join("\n");

/** @type {(name: string, rows: number, props?: Props) => Child} */
export const textArea = (name, rows, props) => h("textarea", { name, rows, spellcheck: "false", ...props });

/** @type {(name: string, label: string) => Child} */
export const checkBox = (name, label) =>
  h("label", { class: "chooser" }, h("input", { type: "checkbox", name }), label);

/** @type {(...fields: Child[]) => Child} */
export const sideBySide = (...fields) => h("div", { class: "fields" }, fields);

/** @type {(label: string, control: Child, hint?: Child) => Child} */
export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @type {(name: string, props?: Props) => Child} */
export const input = (name, props) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

/** @type {(options: Options, props: Props) => Child} */
export const select = (options, props) =>
  h(
    "select",
    props,
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );

/** @type {(label: string, options: Options, value: string, choose: (value: string) => void) => Child} */
export function chooser(label, options, value, choose) {
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ event) => choose(event.target.value);
  return h("label", { class: "chooser" }, h("span", {}, label), select(options, { value, onchange }));
}
