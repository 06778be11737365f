// What has become of a message in each group, and the events that led there.

/** @import { Child } from "../core/markup.js" */
/** @import { MessageDetail, MessageEvent, Standing } from "../core/model.js" */

import { h } from "../core/dom.js";
import { count, localTime } from "../core/format.js";
import { panel } from "./panels.js";
import { table } from "./table.js";
import { badge, clientLink, groupLink, messageIdLink, messageLink, name, none, time } from "./text.js";

/**
 * Only work that was done is green.
 * @type {Record<Standing["state"], [tone: import("./text.js").Tone, meaning: string]>}
 */
const STATES = {
  waiting: ["plain", "No member has it yet"],
  delayed: ["plain", "It is not due yet"],
  blocked: ["warn", "An earlier message has the same ordering key"],
  "rate-limited": ["warn", "It waits for a limit of the group or of its fairness key"],
  held: ["info", "A member has it"],
  settled: ["good", "A member acknowledged it"],
  dead: ["bad", "It became a dead letter"],
  kept: ["bad", "It is a dead letter that waits for a route with room"],
  redriven: ["info", "Its dead letter was sent back as a new message"],
  discarded: ["bad", "It was discarded, and never done"],
  skipped: ["warn", "The group started after it, or a seek moved the group past it"],
  cancelled: ["plain", "It was cancelled"],
  removed: ["warn", "It was removed before the group had finished it"],
  filtered: ["plain", "Its key does not match the group's filter"],
  "not-for-group": ["plain", "It was a dead letter, and not this group's"],
  "before-group": ["plain", "It had gone when the group was created"],
  unknown: ["plain", "The group will not get it. The broker no longer knows whether it was done"],
};

/** @type {Record<string, string>} */
const EVENTS = {
  "redriven-from": "Redriven from",
  "timed-out": "Timed out",
  "worker-lost": "Lost with its worker",
  stolen: "Taken from a silent worker",
  returned: "Handed back",
  kept: "Kept as a dead letter",
  rewound: "Sought back to",
  filtered: "Passed over by the filter",
};

/** @type {(queue: string, detail: MessageDetail) => Child} */
export function standingsPanel(queue, { groups }) {
  const rows = table(groups, {
    key: (standing) => standing.group,
    ifEmpty: "The queue has no groups.",
    columns: [
      ["Group", (standing) => groupLink(queue, standing.group), "wide"],
      ["State", ({ state }) => badge(STATES[state][0], state)],
      ["Detail", (standing) => explain(queue, standing), "wide"],
      ["Deliveries", ({ delivery_count }) => (delivery_count ? count(delivery_count) : none()), "number"],
    ],
  });
  return panel({ title: "In each group" }, rows);
}

/** @type {(queue: string, standing: Standing) => Child} */
function explain(queue, { state, holder, until_at, blocked_by, became, reason }) {
  if (holder !== null) return ["Held by ", clientLink(holder), until_at && ["; the lease ends ", time(until_at)]];
  if (blocked_by !== null) return ["Behind ", messageLink(queue, blocked_by), ", which has the same ordering key"];
  if (until_at !== null) return ["Due ", time(until_at)];
  return [STATES[state][1], reason && [" (", name(reason), ")"], became && [": ", messageIdLink(became)]];
}

/** @type {(queue: string, detail: MessageDetail) => Child} */
export function storyPanel(queue, { events, complete }) {
  const what = (/** @type {MessageEvent} */ { kind, other }) => [
    EVENTS[kind] ?? kind.replace(/^./, (first) => first.toUpperCase()),
    other && [kind === "redriven-from" ? " " : ", now ", messageIdLink(other)],
  ];
  const forgotten = "The broker keeps only recent events, and none across a restart or a change of leader.";
  const rows = table(events, {
    key: (_, index) => index,
    ifEmpty: `Nothing is known of what has happened to it. ${forgotten}`,
    columns: [
      ["Event", what, "wide"],
      ["Time", ({ at }) => h("time", { datetime: at, title: at }, localTime(Date.parse(at)))],
      ["Group", ({ group }) => (group === null ? none() : groupLink(queue, group))],
      ["Worker", ({ worker }) => (worker === null ? none() : clientLink(worker))],
      ["Reason", ({ reason }) => (reason === null ? none() : h("span", { class: "verbatim" }, reason)), "long"],
    ],
  });
  const gap =
    !complete &&
    events.length > 0 &&
    h("p", { class: "notice warn" }, `Some of its events may be missing. ${forgotten}`);
  return panel({ title: "Story" }, gap, rows);
}
