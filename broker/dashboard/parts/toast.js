// The notice in the corner that says how an action has gone.

import { byId, h, patch } from "../core/dom.js";
import { visible } from "../core/format.js";
import { button } from "./controls.js";

const TOAST_MS = 6000;
let timer = 0;

/**
 * Good news fades. The rest stays until it is dismissed or replaced.
 * @param {"good" | "info" | "warn" | "bad"} tone
 * @param {string} text
 */
export function toast(tone, text) {
  const close = button("×", dismissToast, { label: "Dismiss" });
  patch(byId("toasts"), h("div", { class: `toast ${tone}` }, h("p", {}, visible(text)), close));
  clearTimeout(timer);
  if (tone === "good") timer = window.setTimeout(dismissToast, TOAST_MS);
}

export const dismissToast = () => patch(byId("toasts"), null);
