// What the screens for named objects share: schedules, policies, roles, users and virtual hosts.

/** @import { Owner } from "../core/model.js" */
/** @import { Agreed } from "./dialog.js" */

import { get, Refusal, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { field, input } from "./controls.js";
import { name, ownerBadge } from "./text.js";

/** @param {{ name: string, owner: Owner }} object */
export const nameWithOwner = (object) => [h("b", {}, name(object.name)), ownerBadge(object.owner)];

/**
 * The first field of a dialog that adds an object, or the warning in one that edits the file's.
 * @param {{ owner: Owner }} [existing]
 */
export function nameField(existing) {
  if (!existing) return field("Name", input("name", { required: true }));
  const warning = "This is in the configuration file. Make the same change there, or the two will differ.";
  return existing.owner === "file" && h("p", { class: "notice warn" }, warning);
}

/**
 * Adds an object, or changes one. `keys` are named like their fields. Those that were not edited keep the values that they
 * have now. That undoes nobody's change, and spares the values that a field cannot show exactly.
 * @param {string} route
 * @param {{ keys: Record<string, unknown>, isNew: boolean }} object
 * @param {Agreed} agreed
 */
export async function save(route, { keys, isNew }, { insist, isEdited }) {
  if (isNew) return refuseExisting(route).then(() => send("PUT", route, keys, insist));
  const current = await get(route);
  const body = Object.keys(keys).map((key) => [key, isEdited(key) ? keys[key] : current[key]]);
  return send("PUT", route, Object.fromEntries(body), insist);
}

/**
 * A `PUT` replaces whatever has the name, which adding must not do.
 * @param {string} route
 */
async function refuseExisting(route) {
  const isMissing = (/** @type {unknown} */ error) => error instanceof Refusal && error.status === 404;
  const exists = await get(route).then(
    () => true,
    (error) => !isMissing(error) && Promise.reject(error),
  );
  if (exists) throw new Error("That name is taken.");
}
