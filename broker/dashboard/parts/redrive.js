// Sends dead letters back to the groups that failed them, or discards them.

/** @import { Child } from "../core/markup.js" */
/** @import { Impact, MessagePage, Progress, Selection } from "../core/model.js" */
/** @import { Outcome } from "./actions.js" */

import { get, path, send } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { here } from "../core/place.js";
import { ask, confirmThen } from "./dialog.js";
import { toast } from "./toast.js";

/** Small enough that a long job shows its progress. */
const STEP = 5000;
const PAST = { redrive: "Redrove", discard: "Discarded" };

/** @type {(queue: string, selection: Selection, then?: () => void) => Promise<Outcome>} */
export const redrive = (queue, selection, then) => workThrough("redrive", queue, selection, then);

/** @type {(queue: string, selection: Selection, subject: Child) => void} */
export function askToRedrive(queue, selection, subject) {
  const preview = () =>
    previewOf(
      queue,
      selection,
      (letters) => `It sends ${letters} back, each to the group that failed it, if that still exists.`,
    );
  ask({ title: ["Redrive ", subject, "?"], verb: "Redrive", preview }, (_, { shown }) =>
    redrive(queue, { ...selection, until: shown.offset }),
  );
}

/** @type {(queue: string, selection: Selection, subject: Child, then?: () => void) => void} */
export function askToDiscard(queue, selection, subject, then) {
  const preview = () => previewOf(queue, selection, (letters) => `It destroys ${letters}.`);
  confirmThen("Discard", subject, preview, (_, { shown }) =>
    workThrough("discard", queue, { ...selection, until: shown.offset }, then),
  );
}

/**
 * Counts the selected dead letters. Its `offset` spares those that arrive later.
 * @type {(queue: string, selection: Selection, describe: (letters: string) => string) => Promise<Impact>}
 */
async function previewOf(queue, { offsets, kept, group, in: holder }, describe) {
  if (kept) {
    /** @type {import("../core/model.js").Queue} */
    const { kept_dead_letters, next_offset } = await get(path`/queues/${queue}`);
    return { effects: [describe(plural(kept_dead_letters, "dead letter"))], offset: next_offset };
  }
  const part = offsets ? { from: Math.min(...offsets), limit: offsets.length > 1 ? 1000 : 1 } : { limit: 1 };
  /** @type {MessagePage} */
  const { items, next, total, end } = await get(path`/queues/${queue}/dead-letters`, {
    group,
    in: holder,
    max_body: 0,
    ...part,
  });
  const isLeft = (/** @type {number} */ offset) =>
    items.some((letter) => letter.offset === offset) || (next !== null && offset >= Number(next));
  return { effects: [describe(plural(offsets?.filter(isLeft).length ?? total, "dead letter"))], offset: end };
}

/**
 * @param {keyof PAST} action
 * @param {string} queue
 * @param {Selection} selection
 * @param {() => void} [then] What to do once all of them are gone.
 * @returns {Promise<Outcome>}
 */
async function workThrough(action, queue, selection, then) {
  const { vhost } = here();
  let [done, skipped, reason] = [0, 0, ""];
  let rest = { ...selection, limit: STEP };
  for (;;) {
    /** @type {Progress} */
    const step = await send("POST", path`/queues/${queue}/dead-letters/${action}`, rest, { vhost }).catch((error) => {
      if (done > 0) error.message = `${PAST[action]} ${plural(done, "dead letter")}, and then: ${error.message}`;
      throw error;
    });
    [done, skipped, reason] = [done + step.done, skipped + step.skipped, step.reason ?? reason];
    if (step.next === null) break;
    rest = { ...rest, from: step.next, until: step.until };
    toast("info", `${PAST[action]} ${count(done)} so far…`);
  }
  const outcome = `${PAST[action]} ${plural(done, "dead letter")}.`;
  if (skipped > 0) return { warning: `${outcome} ${count(skipped)} could not go back: ${reason}` };
  then?.();
  if (done === 0) return { warning: `Nothing was left to ${action}. Somebody else may have redriven or discarded it.` };
  const missing = (selection.offsets?.length ?? done) - done;
  return missing > 0 ? { warning: `${outcome} ${count(missing)} had gone already.` } : outcome;
}
