// Groups in a table, and the one word for how each is doing.

/** @import { Child } from "../core/markup.js" */
/** @import { Group } from "../core/model.js" */
/** @import { Column } from "./table.js" */

import { duration, plural } from "../core/format.js";
import { table } from "./table.js";
import { age, amount, badge, groupLink, queueLink } from "./text.js";

const BEHIND_AFTER_MS = 60_000;

/**
 * `trouble` says what an operator should know, if anything.
 * @param {Group} group
 * @returns {{ tone: import("./text.js").Tone, word: string, trouble?: string }}
 */
export function condition({ paused, members, lag, oldest_waiting_age_ms: waited }) {
  const owed = plural(lag, "message");
  if (paused) return { tone: "warn", word: "paused", trouble: `is paused, with ${owed} to do` };
  if (lag === 0) return members ? { tone: "good", word: "caught up" } : { tone: "plain", word: "idle" };
  if (members === 0) return { tone: "bad", word: "no members", trouble: `has ${owed} to do and no members` };
  if (waited === null || waited < BEHIND_AFTER_MS) return { tone: "info", word: "working" };
  return { tone: "warn", word: "behind", trouble: `has ${owed} to do, and one has waited ${duration(waited)}` };
}

/** @param {Group} group */
export function groupBadges(group) {
  const { tone, word } = condition(group);
  return [badge(tone, word), group.mode === "stream" && badge("plain", "stream")];
}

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
      ["Lag", (group) => amount(group.lag), "number"],
      ["Oldest waiting", (group) => age(group.oldest_waiting_age_ms), "number"],
      ["Pending", (group) => amount(group.pending), "number"],
      ["Members", (group) => amount(group.members), "number"],
    ],
  });
}
