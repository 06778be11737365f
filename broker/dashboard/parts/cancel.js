// Asks before cancelling jobs, and says how it went.

/** @import { Outcome } from "./actions.js" */
/** @import { Fields } from "./controls.js" */

import { path, Refusal, send } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { explain } from "./actions.js";
import { field, input } from "./controls.js";
import { ask, confirmThen } from "./dialog.js";
import { impact } from "./impact.js";
import { name } from "./text.js";

/**
 * A cancel that is too late has still taken the job from the groups that were waiting for it.
 * @type {(error: unknown) => Outcome}
 */
function ifTooLate(error) {
  if (error instanceof Refusal && error.code === "too-late") return { warning: explain(error) };
  throw error;
}

/** @param {string} queue */
export function askToCancelById(queue) {
  const content = field(
    "Cancel id",
    input("id", { required: true }),
    "The cancel-id that the jobs were published with.",
  );
  const preview = async (/** @type {Fields} */ fields) =>
    fields("id") ? impact(queue, { action: "cancel", cancel_id: fields("id") }) : undefined;
  const describe = (/** @type {{ cancelled: number, too_late: number }} */ { cancelled, too_late }) => {
    const done = `Cancelled ${plural(cancelled, "job")}.`;
    return too_late > 0 ? { warning: `${done} It was too late for ${count(too_late)}.` } : done;
  };
  ask({ title: "Cancel jobs", content, verb: "Cancel them", destroys: true, preview }, (fields) =>
    send("POST", path`/queues/${queue}/cancel`, { cancel_id: fields("id") }).then(describe, ifTooLate),
  );
}

/** @type {(queue: string, offset: number) => void} */
export function askToCancel(queue, offset) {
  const id = `${queue}:${offset}`;
  confirmThen(
    "Cancel the job",
    name(id),
    () => impact(queue, { action: "cancel", offset }),
    () => send("POST", path`/queues/${queue}/messages/${offset}/cancel`).then(() => `Cancelled ${id}.`, ifTooLate),
  );
}
