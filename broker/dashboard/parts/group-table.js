// Groups in a table, and the one word for how each is doing.

/** @import { Child } from "../core/markup.js" */
/** @import { Group } from "../core/model.js" */
/** @import { Column } from "./table.js" */

import { table } from "./table.js";
import { age, amount, badge, groupLink, queueLink } from "./text.js";

const BEHIND_AFTER_MS = 60_000;

/** @type {(group: Group) => Child} */
function condition({ paused, members, lag, oldest_waiting_age_ms: waited }) {
  if (paused) return badge("warn", "paused");
  if (lag === 0) return members ? badge("good", "caught up") : badge("plain", "idle");
  if (members === 0) return badge("bad", "no members");
  return waited === null || waited < BEHIND_AFTER_MS ? badge("info", "working") : badge("warn", "behind");
}

/** @param {Group} group */
export const groupBadges = (group) => [condition(group), group.mode === "stream" && badge("plain", "stream")];

/**
 * Messages that the filter has yet to examine may not be for the group.
 * @param {Group} group
 */
export const lagOf = ({ lag, unfiltered }) => [unfiltered > 0 && "up to ", amount(lag)];

/**
 * @param {Group[]} groups
 * @param {{ ifEmpty: Child, withQueue?: boolean }} options
 */
export function groupTable(groups, { ifEmpty, withQueue }) {
  /** @type {Column<Group>[]} */
  const queueColumn = withQueue ? [["Queue", (group) => queueLink(group.queue)]] : [];
  return table(groups, {
    key: (group) => JSON.stringify([group.queue, group.id]),
    ifEmpty,
    columns: [
      ["Group", (group) => groupLink(group.queue, group.id), "wide"],
      ...queueColumn,
      ["State", groupBadges],
      ["Lag", lagOf, "number"],
      ["Oldest waiting", (group) => age(group.oldest_waiting_age_ms), "number"],
      ["Pending", (group) => amount(group.pending), "number"],
      ["Members", (group) => amount(group.members), "number"],
    ],
  });
}
