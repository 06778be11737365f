// The overview's list of what is wrong, gravest first, each with a link to where it is put right.

/** @import { Child } from "../core/markup.js" */
/** @import { Group, Queue } from "../core/model.js" */

import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { condition } from "../parts/group-table.js";
import { empty, panel } from "../parts/panels.js";
import { badge, groupLink, link, muted, name, queueLink } from "../parts/text.js";

/** @typedef {{ subject: string[], tone: import("../parts/text.js").Tone, word: string, text: Child }} Finding */

/** Of each kind, so that many of one do not hide another. */
const SHOWN = 4;

/** @param {{ groups: Group[], failing: Queue[], fullest: Queue[] }} worst */
export function attention({ groups, failing, fullest }) {
  const kinds = [
    { findings: failing.flatMap(deadLetters), rest: link("More queues with dead letters", ...byQueue("dead_letters")) },
    { findings: groups.flatMap(troubledGroup), rest: link("More groups in trouble", ["groups"]) },
    { findings: fullest.flatMap(unconsumed), rest: link("More queues without a group", ...byQueue("messages")) },
  ];
  const items = kinds.map(({ findings, rest }) => [
    findings.slice(0, SHOWN).map(item),
    findings.length > SHOWN && h("li", {}, muted(), rest),
  ]);
  const isWell = kinds.every((kind) => kind.findings.length === 0);
  const content = isWell ? empty(badge("good", "all clear"), " No dead letters, and no group is behind.") : null;
  return panel({ title: "Needs attention" }, content ?? h("ul", { class: "findings" }, items));
}

/** @type {(sort: string) => [string[], Record<string, string>]} */
const byQueue = (sort) => [["queues"], { sort }];

/** @param {Finding} finding */
const item = ({ subject, tone, word, text }) =>
  h("li", { key: JSON.stringify(subject) }, badge(tone, word), h("span", {}, text));

/** @type {(queue: Queue) => Finding[]} */
function deadLetters(queue) {
  if (queue.dead_letters === 0) return [];
  const letters = link(plural(queue.dead_letters, "dead letter"), ["queues", queue.name, "dead-letters"]);
  const text = [h("b", {}, name(queue.name)), " has ", letters];
  return [{ subject: ["dead", queue.name], tone: "bad", word: "dead letters", text }];
}

/** @type {(group: Group) => Finding[]} */
function troubledGroup(group) {
  const { tone, word, trouble } = condition(group);
  const text = [groupLink(group.queue, group.id), " on ", h("b", {}, name(group.queue)), ` ${trouble}`];
  return trouble ? [{ subject: ["group", group.queue, group.id], tone, word, text }] : [];
}

/** @type {(queue: Queue) => Finding[]} */
function unconsumed(queue) {
  const isMeantToWait = queue.type === "stream" || queue.name.endsWith(".dlq");
  if (queue.messages === 0 || queue.groups > 0 || isMeantToWait) return [];
  const text = [queueLink(queue.name), ` holds ${plural(queue.messages, "message")}, and nothing consumes it`];
  return [{ subject: ["unconsumed", queue.name], tone: "warn", word: "no group", text }];
}
