// Sends dead letters back to the groups that failed them, or discards them.

/** @import { Progress, Selection } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { here } from "../core/place.js";
import { confirmThen, toast } from "./feedback.js";

/** Small enough that a long job shows its progress. */
const STEP = 5000;
const PAST = { redrive: "Redrove", discard: "Discarded" };

/** @type {(queue: string, selection: Selection, then?: () => void) => Promise<string>} */
export const redrive = (queue, selection, then) => workThrough("redrive", queue, selection, then);

/**
 * @param {string} queue
 * @param {Selection} selection
 * @param {import("../core/markup.js").Child} subject
 * @param {() => void} [then]
 */
export function discard(queue, selection, subject, then) {
  const consequence = "What is discarded cannot be brought back.";
  confirmThen("Discard", subject, consequence, () => workThrough("discard", queue, selection, then));
}

/**
 * @param {keyof PAST} action
 * @param {string} queue
 * @param {Selection} selection
 * @param {() => void} [then] What to do once all of them are gone.
 */
async function workThrough(action, queue, selection, then) {
  const { vhost } = here();
  let [done, skipped, reason] = [0, 0, ""];
  let rest = { ...selection, limit: STEP };
  for (;;) {
    /** @type {Progress} */
    const step = await send("POST", path`/queues/${queue}/dead-letters/${action}`, rest, { vhost });
    [done, skipped, reason] = [done + step.done, skipped + step.skipped, step.reason ?? reason];
    if (step.next === null) break;
    rest = { ...rest, from: step.next, until: step.until };
    toast("info", `${PAST[action]} ${count(done)} so far…`);
  }
  const outcome = `${PAST[action]} ${plural(done, "dead letter")}.`;
  if (skipped > 0) throw new Error(`${outcome} ${count(skipped)} could not go back: ${reason}`);
  then?.();
  return outcome;
}
