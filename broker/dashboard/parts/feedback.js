// Carries out what the operator asked for: dialogs before, and the outcome after.

/** @import { Child } from "../core/markup.js" */
/** @import { Fields } from "./controls.js" */

import { byId, h, patch } from "../core/dom.js";
import { visible } from "../core/format.js";
import { refresh } from "../core/view.js";
import { button, form } from "./controls.js";

const TOAST_MS = 6000;
let toastTimer = 0;

/**
 * Good news fades. The rest stays until it is dismissed or replaced.
 * @param {"good" | "info" | "bad"} tone
 * @param {string} text
 */
export function toast(tone, text) {
  const dismiss = () => patch(byId("toasts"), null);
  const close = button("×", dismiss, { label: "Dismiss" });
  patch(byId("toasts"), h("div", { class: `toast ${tone}` }, h("p", {}, visible(text)), close));
  clearTimeout(toastTimer);
  if (tone === "good") toastTimer = window.setTimeout(dismiss, TOAST_MS);
}

/** @param {unknown} error */
const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {() => Promise<string>} work Gives the news of its success. */
export async function act(work) {
  try {
    toast("good", await work());
  } catch (error) {
    toast("bad", explain(error));
  }
  refresh();
}

/**
 * Opens a dialog that stays, with what was typed, until `work` succeeds or the operator gives up.
 * @param {{ title: Child, content: Child, verb: string, destroys?: boolean }} question
 * @param {(fields: Fields) => Promise<string>} work
 */
export function ask({ title, content, verb, destroys }, work) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const cancel = () => dialog.close();
  let busy = false;

  /** @param {Fields} fields */
  async function submit(fields) {
    if (busy) return;
    busy = true;
    draw("");
    try {
      toast("good", await work(fields));
      dialog.close();
    } catch (error) {
      busy = false;
      if (dialog.open) draw(explain(error));
      else toast("bad", explain(error));
    }
    refresh();
  }

  /** @param {string} failure */
  function draw(failure) {
    const go = h("button", { class: destroys ? "danger solid" : "primary", "aria-disabled": busy && "true" }, verb);
    const body = [
      h("h2", { id: "question" }, title),
      content,
      failure && h("p", { class: "notice bad", role: "alert" }, visible(failure)),
      // Cancel is first, so that it has the focus in a dialog without fields.
      h("div", { class: "actions" }, button(busy ? "Close" : "Cancel", cancel), go),
    ];
    patch(dialog, form(submit, {}, body));
  }

  draw("");
  dialog.setAttribute("aria-labelledby", "question");
  // The question is about this page and its virtual host, so Back must not leave it open over another.
  addEventListener("hashchange", cancel);
  dialog.onclose = () => {
    removeEventListener("hashchange", cancel);
    dialog.remove();
  };
  dialog.showModal();
}

/**
 * @param {string} verb
 * @param {Child} subject
 * @param {Child} consequence
 * @param {() => Promise<string>} work
 */
export function confirmThen(verb, subject, consequence, work) {
  ask({ title: [`${verb} `, subject, "?"], content: h("p", {}, consequence), verb, destroys: true }, work);
}
