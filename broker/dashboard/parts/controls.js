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
 * @param {(fields: Fields, form: HTMLFormElement) => unknown} submit
 * @param {Props} props
 * @param {Child[]} content
 */
export function form(submit, props, ...content) {
  const onsubmit = (/** @type {SubmitEvent & { target: HTMLFormElement }} */ event) => {
    event.preventDefault();
    const data = new FormData(event.target);
    submit((name) => String(data.get(name) ?? ""), event.target);
  };
  return h("form", { ...props, onsubmit }, content);
}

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
