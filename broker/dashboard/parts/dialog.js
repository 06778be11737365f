// Asks before an action. What the action would do is fetched when the dialog opens, and kept fresh while it stays.

/** @import { Child } from "../core/markup.js" */
/** @import { Impact } from "../core/model.js" */
/** @import { Outcome } from "./actions.js" */
/** @import { Fields } from "./controls.js" */

import { Refusal } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { visible } from "../core/format.js";
import { Poller } from "../core/poller.js";
import { act, DOUBLE_CLICK_MS, explain, isBusy } from "./actions.js";
import { button, fieldsOf, form } from "./controls.js";
import { toast } from "./toast.js";

/**
 * `preview` gives nothing while the fields do not say enough yet.
 * @typedef {{
 *   title: Child, content?: Child, verb: string, destroys?: boolean,
 *   preview?: (fields: Fields) => Promise<Impact | undefined>,
 * }} Question
 */
/**
 * `shown` is the preview that the operator has agreed to. `insist` has the parameters that override a refusal which
 * the operator has read. `isEdited` says whether a field differs from how the dialog opened.
 * @typedef {{ shown: Impact, insist: Record<string, boolean>, isEdited: (field: string) => boolean }} Agreed
 * @typedef {(fields: Fields, agreed: Agreed) => Promise<Outcome>} Work
 */

/** @type {Record<string, string>} */
const OVERRIDES = { "would-drop-messages": "confirm", "last-administrator": "force" };
const PREVIEW_EVERY_MS = 1000;
/** How long a refusal's count of the messages that a change drops is taken to hold. */
const COUNT_HOLDS_MS = 3000;

class Dialog {
  #element = document.body.appendChild(document.createElement("dialog"));
  #question;
  #work;
  #previews;
  /** @type {Impact | undefined} */
  #shown;
  /** @type {Record<string, boolean>} */
  #insist = {};
  #failure = "";
  #failedAt = 0;
  /** @type {Fields} */
  #untouched = () => "";
  #previewFailure = "";
  #isReadable = true;

  /**
   * @param {Question} question
   * @param {Work} work
   */
  constructor(question, work) {
    this.#question = question;
    this.#work = work;
    const load = async () => question.preview?.(this.#fields());
    this.#previews = new Poller(PREVIEW_EVERY_MS, load, (result) => {
      this.#shown = result.status === "fulfilled" ? result.value : undefined;
      this.#previewFailure = result.status === "rejected" ? String(result.reason.message) : "";
      this.#draw();
    });
  }

  open() {
    const closed = new AbortController();
    // The question is about this page and its virtual host, so Back must not leave it open over another.
    addEventListener("hashchange", () => this.#element.close(), closed);
    addEventListener("weir:redraw", () => this.#draw(), closed);
    document.addEventListener("visibilitychange", () => this.#askAgain(), closed);
    this.#element.oninput = () => this.#askAgain();
    this.#element.onclose = () => {
      closed.abort();
      this.#previews.stop();
      this.#element.remove();
    };
    this.#element.setAttribute("aria-labelledby", "question");
    if (this.#question.destroys) this.#giveTimeToRead();
    this.#draw();
    this.#element.showModal();
    this.#untouched = this.#fields();
    this.#askAgain();
  }

  #fields() {
    return fieldsOf(/** @type {HTMLFormElement} */ (this.#element.firstChild));
  }

  /** Whatever the operator has been told was about other values. */
  #askAgain() {
    [this.#shown, this.#insist, this.#failure, this.#previewFailure] = [undefined, {}, "", ""];
    this.#draw();
    if (this.#question.preview) this.#previews.run();
  }

  #giveTimeToRead() {
    this.#isReadable = false;
    setTimeout(() => {
      this.#isReadable = true;
      this.#draw();
    }, DOUBLE_CLICK_MS);
  }

  #isReady() {
    return this.#isReadable && !isBusy() && (!this.#question.preview || this.#shown !== undefined);
  }

  /** @param {Fields} fields */
  #submit(fields) {
    if (!this.#isReady()) return;
    const isEdited = (/** @type {string} */ name) => fields(name) !== this.#untouched(name);
    const agreed = { shown: this.#shown ?? { effects: [] }, insist: this.#insist, isEdited };
    const work = async () => {
      const outcome = await (agreed.insist.confirm ? this.#dropAsShown(fields, agreed) : this.#work(fields, agreed));
      this.#element.close();
      return outcome;
    };
    act(work, (error) => this.#fail(error));
  }

  /**
   * An old count is fetched again first, and shown to the operator if it has changed.
   * @param {Fields} fields
   * @param {Agreed} agreed
   */
  async #dropAsShown(fields, agreed) {
    const warning = this.#failure;
    if (performance.now() - this.#failedAt > COUNT_HOLDS_MS) {
      try {
        return await this.#work(fields, { ...agreed, insist: { ...agreed.insist, confirm: false } });
      } catch (error) {
        if (explain(error) !== warning) throw error;
      }
    }
    const outcome = await this.#work(fields, agreed);
    return typeof outcome === "string" ? `${outcome} ${warning.replace("this would drop", "This drops")}.` : outcome;
  }

  /** @param {unknown} error */
  #fail(error) {
    if (!this.#element.open) return toast("bad", explain(error));
    const override = error instanceof Refusal && OVERRIDES[error.code ?? ""];
    if (override) {
      this.#insist = { ...this.#insist, [override]: true };
      this.#giveTimeToRead();
    }
    [this.#failure, this.#failedAt] = [explain(error), performance.now()];
    this.#draw();
  }

  #draw() {
    const { title, content, verb, destroys, preview } = this.#question;
    const insists = Object.keys(this.#insist).length > 0;
    const look = {
      class: destroys || insists ? "danger solid" : "primary",
      "aria-disabled": !this.#isReady() && "true",
    };
    const effects = this.#shown?.effects.map((effect) => h("li", {}, visible(effect)));
    const failure = this.#failure || this.#previewFailure;
    const body = [
      h("h2", { id: "question" }, title),
      content,
      preview && h("ul", { class: "effects", "aria-label": "What this does" }, effects),
      failure && h("p", { class: "notice bad", role: "alert" }, visible(failure)),
      h(
        "div",
        { class: "actions" },
        // Cancel is first, so that it has the focus in a dialog without fields.
        button(isBusy() ? "Close" : "Cancel", () => this.#element.close()),
        h("button", look, insists ? `${verb} anyway` : verb),
      ),
    ];
    patch(
      this.#element,
      form((fields) => this.#submit(fields), {}, body),
    );
  }
}

/**
 * Opens a dialog that stays, with what was typed, until `work` succeeds or the operator gives up.
 * @type {(question: Question, work: Work) => void}
 */
export const ask = (question, work) => new Dialog(question, work).open();

/**
 * @param {string} verb
 * @param {Child} subject
 * @param {string | (() => Promise<Impact>)} consequence A sentence, or how to ask the broker.
 * @param {Work} work
 */
export function confirmThen(verb, subject, consequence, work) {
  const preview = typeof consequence === "string" ? async () => ({ effects: [consequence] }) : consequence;
  ask({ title: [`${verb} `, subject, "?"], verb, destroys: true, preview }, work);
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
