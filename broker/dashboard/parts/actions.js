// The one guard that every change goes through. Only one action runs at a time, and the next cannot start until the
// page shows the result of the last.

/** @import { Child } from "../core/markup.js" */

import { Unreachable } from "../core/api.js";
import { may } from "../core/login.js";
import { redraw, refresh } from "../core/view.js";
import { button } from "./controls.js";
import { dismissToast, toast } from "./toast.js";

/** @typedef {string | { warning: string }} Outcome What has happened. It is a warning unless that is what was asked. */

/** The second click of a double click comes sooner, and must not hit what has taken the first one's place. */
export const DOUBLE_CLICK_MS = 600;

let busy = false;

export const isBusy = () => busy;

/**
 * Runs `work` unless another action is under way, and reports its outcome.
 * @param {() => Promise<Outcome>} work
 * @param {(error: unknown) => void} fail
 */
export async function act(work, fail = (error) => toast("bad", explain(error))) {
  if (busy) return;
  busy = true;
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  toast("info", "Working…");
  redraw();
  try {
    const outcome = await work();
    if (typeof outcome === "string") toast("good", outcome);
    else toast("warn", outcome.warning);
  } catch (error) {
    dismissToast();
    fail(error);
  }
  await Promise.all([refresh(), pause]);
  busy = false;
  redraw();
}

/** @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return error instanceof Unreachable && !error.code ? `${text} The change may have been made all the same.` : text;
}

/**
 * A button that changes something, or opens a dialog that does. A user who may not do that does not see it.
 * @param {Child} text
 * @param {() => unknown} onclick
 * @param {Parameters<typeof button>[2] & { isAllowed?: () => boolean }} look
 */
export const actionButton = (text, onclick, { isAllowed = may.change, off, ...look } = {}) =>
  isAllowed() && button(text, onclick, { ...look, off: off || busy });

// A key that is held down would otherwise press a button again each time that the guard opens.
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
});
