// What needs attention: the broker's findings, as `weir status` lists them, each with a link to its subject.

/** @import { Child } from "../core/markup.js" */
/** @import { Finding, Status } from "../core/model.js" */

import { h } from "../core/dom.js";
import { count, visible } from "../core/format.js";
import { may } from "../core/login.js";
import { empty, panel } from "./panels.js";
import { badge, link, muted } from "./text.js";

/** @type {Record<Finding["severity"], import("./text.js").Tone>} */
const TONES = { critical: "bad", warning: "warn", notice: "info" };

/** @type {(status: Status, isStale: boolean) => Child} */
export function findingsPanel({ findings, findings_omitted }, isStale) {
  const items = findings.map((finding, index) => {
    const text = [h("span", {}, visible(finding.summary)), " ", subjectLink(finding)];
    // The rest of the advice leads up to a command, for which the link stands.
    const advice = finding.command
      ? finding.advice.replace(/(^|\. )To [^.]*:$|:$/, ".").replace(/^\.$/, "")
      : finding.advice;
    const key = `${index} ${JSON.stringify([finding.kind, finding.vhost, finding.queue, finding.group, finding.client])}`;
    return h(
      "li",
      { key },
      badge(TONES[finding.severity], finding.severity),
      h("div", {}, text, h("div", {}, muted(advice))),
    );
  });
  const rest =
    findings_omitted > 0 && h("li", {}, muted(), muted(`And ${count(findings_omitted)} more, none of them worse.`));
  const calm = isStale
    ? empty("This is not known at present.")
    : empty(badge("good", "all clear"), " The broker has no findings.");
  return panel({ title: "Needs attention" }, items.length > 0 ? h("ul", { class: "findings" }, items, rest) : calm);
}

/** @param {Finding} finding */
function subjectLink({ kind, vhost, queue, group, client }) {
  const [within, search] = [{ vhost: vhost ?? "" }, { search: client ?? "", vhost: vhost ?? "" }];
  if (kind === "node_in_trouble") return may.seeCluster() && link("Show the cluster", ["cluster"]);
  if (kind === "session_behind") return link("Show the session", ["sessions"], search);
  if (kind === "slow_subscriber") return link("Show the connection", ["connections"], search);
  if (kind === "bridge_held_up") return link("Show the bridges", ["bridges"], within);
  if (kind === "schedule_refused") return may.readMessages() && link("Show the schedules", ["schedules"], within);
  if (kind === "disk_space") return link("Show the queues", ["queues"], { sort: "messages" });
  if (queue === null) return null;
  if (kind === "dead_letters")
    return may.readMessages() && link("Show the dead letters", ["queues", queue, "dead-letters"], within);
  return group === null
    ? link("Show the queue", ["queues", queue], within)
    : link("Show the group", ["queues", queue, "groups", group], within);
}
