// One group: how far behind it is, who its members are, and what each of them holds.

/** @import { Group, Member, Page, Pending } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, plural } from "../core/format.js";
import { go } from "../core/place.js";
import { defineView } from "../core/view.js";
import { button, field, input } from "../parts/controls.js";
import { act, ask, confirmThen } from "../parts/feedback.js";
import { groupBadges } from "../parts/group-table.js";
import { Listing } from "../parts/listing.js";
import { heading, panel, tiles } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { age, amount, badge, clientLink, link, messageLink, muted, name, POSITIONS, queueLink } from "../parts/text.js";
import { trafficOfGroup, trafficPanel } from "../parts/traffic.js";

/** @param {{ queue: string, id: string }} group */
const routeOf = ({ queue, id }) => path`/queues/${queue}/groups/${id}`;

/**
 * @param {string} queue
 * @param {string} id
 */
export function group(queue, id) {
  const route = routeOf({ queue, id });
  /** @type {Listing<Page<Member>>} */
  const memberList = new Listing(`${route}/members`);
  /** @type {Listing<Page<Pending>>} */
  const pendingList = new Listing(`${route}/pending`);
  return defineView({
    title: `${id} on ${queue}`,
    section: "groups",
    async load() {
      /** @type {[Group, Page<Member>, Page<Pending>]} */
      const [group, members, pending] = await Promise.all([get(route), memberList.load(), pendingList.load()]);
      return { group, members, pending, traffic: trafficOfGroup(group) };
    },
    render: ({ group, members, pending, traffic }) => [
      heading({
        trail: [link("Queues", ["queues"]), queueLink(queue)],
        title: name(id),
        badges: groupBadges(group),
        actions: actions(group),
      }),
      figures(group),
      trafficPanel(traffic),
      panel({ title: "Members" }, memberTable(members.items), memberList.pager(members)),
      panel({ title: "Pending deliveries" }, pendingTable(queue, pending.items), pendingList.pager(pending)),
    ],
  });
}

/** @param {Group} group */
function figures({ queue, id, mode, lag, delayed, pending, members, totals, ...group }) {
  const buried = `${count(totals.dead_lettered)} dead-lettered`;
  const deadLetters = link(buried, ["queues", queue, "dead-letters"], { group: id });
  const committed = group.committed_offset === null ? muted("none") : String(group.committed_offset);
  return tiles([
    ["Lag", count(lag), delayed > 0 ? `and ${count(delayed)} delayed` : "due and not settled"],
    ["Oldest waiting", age(group.oldest_waiting_age_ms)],
    ["Pending", count(pending), `with ${plural(members, "member")}`],
    ["Redelivered", amount(totals.redelivered), totals.stolen > 0 && `and ${count(totals.stolen)} stolen`],
    mode === "stream" ? ["Committed offset", committed] : ["Failures", amount(totals.failed, "warn"), deadLetters],
  ]);
}

/** @param {Member[]} members */
function memberTable(members) {
  return table(members, {
    // One connection can be several members.
    key: ({ client }, index) => `${members.slice(0, index).filter((each) => each.client === client).length} ${client}`,
    ifEmpty: "No members. Messages wait until a consumer joins.",
    columns: [
      ["Client", (member) => [clientLink(member.client), !member.active && badge("plain", "standing by")], "wide"],
      ["Pending", (member) => amount(member.pending), "number"],
      ["Prefetch", (member) => (member.prefetch === null ? muted("no limit") : count(member.prefetch)), "number"],
    ],
  });
}

/**
 * @param {string} queue
 * @param {Pending[]} deliveries
 */
function pendingTable(queue, deliveries) {
  return table(deliveries, {
    key: (delivery) => delivery.offset,
    ifEmpty: "No member holds a message.",
    columns: [
      ["Message", (delivery) => messageLink(queue, delivery.offset), "wide"],
      ["Held by", (delivery) => clientLink(delivery.holder)],
      ["Held for", (delivery) => duration(delivery.age_ms), "number"],
      ["Lease ends in", (delivery) => age(delivery.expires_in_ms), "number"],
      ["Deliveries", (delivery) => count(delivery.delivery_count), "number"],
      ["Failures", (delivery) => amount(delivery.failures, "bad"), "number"],
    ],
  });
}

/** @param {Group} group */
function actions(group) {
  const toggle = async () => {
    await send("POST", `${routeOf(group)}/${group.paused ? "resume" : "pause"}`);
    return group.paused ? `Resumed ${group.id}.` : `Paused ${group.id}. Its members get nothing new.`;
  };
  return [
    button(group.paused ? "Resume" : "Pause", () => act(toggle), { kind: group.paused ? "primary" : undefined }),
    button("Seek", () => seek(group)),
    button("Delete", () => remove(group), { kind: "danger" }),
  ];
}

/** @param {Group} group */
function seek(group) {
  const content = [
    h("p", {}, "The group skips every message before this position, and is given those from it on."),
    field("Position", input("to", { required: true }), `One of ${POSITIONS}.`),
  ];
  ask({ title: ["Seek ", name(group.id)], content, verb: "Seek", destroys: true }, async (fields) => {
    /** @type {Group} */
    const { lag } = await send("POST", `${routeOf(group)}/seek`, { to: fields("to").trim() });
    return `Moved ${group.id}. Its lag is ${count(lag)}.`;
  });
}

/** @param {Group} group */
function remove(group) {
  const consequence = `Its progress is forgotten, with the ${plural(group.lag, "message")} that it has yet to settle.`;
  confirmThen("Delete", name(group.id), consequence, async () => {
    await send("DELETE", routeOf(group));
    go(["queues", group.queue]);
    return `Deleted ${group.id}.`;
  });
}
