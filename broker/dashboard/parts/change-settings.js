// The dialog that changes some of a queue's own settings.

/** @import { QueueDetail } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { field, input } from "./controls.js";
import { ask } from "./dialog.js";
import { flatten, MEANINGS, nest } from "./settings.js";

/** @type {(queue: QueueDetail, key: string) => boolean} */
export const isConfigured = (queue, key) => queue.configured.some((each) => `${key}.`.startsWith(`${each}.`));

/**
 * Only the keys whose text has changed are sent, so the others keep their sources.
 * @type {(queue: QueueDetail, title: string, keys: string[]) => void}
 */
export function changeSettings(queue, title, keys) {
  const [own, values] = [new Map(flatten(queue.own_settings)), new Map(flatten(queue.settings))];
  const open = keys.filter((key) => !isConfigured(queue, key));
  const box = (/** @type {string} */ key) => input(key, { value: own.get(key), placeholder: values.get(key) });
  const content = [
    open.map((key) => field(key, box(key), MEANINGS[key])),
    h("p", { class: "muted" }, "An empty field inherits from the policies and the defaults. Write none for no limit."),
  ];
  ask({ title, content, verb: "Save" }, async (fields, { insist }) => {
    const changed = open.filter((key) => fields(key).trim() !== (own.get(key) ?? ""));
    if (changed.length === 0) return { warning: "Nothing was changed." };
    await send("PATCH", path`/queues/${queue.name}/settings`, nest(changed.map((key) => [key, fields(key)])), insist);
    return `Saved ${changed.join(", ")}.`;
  });
}
