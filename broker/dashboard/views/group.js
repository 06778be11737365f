// One group: how far behind it is, who its members are, and what each of them holds.

/** @import { Group, Member, Page, Pending } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { count, duration, plural } from "../core/format.js";
import { go } from "../core/place.js";
import { defineView } from "../core/view.js";
import { act, actionButton } from "../parts/actions.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { groupBadges, lagOf } from "../parts/group-table.js";
import { Listing } from "../parts/listing.js";
import { heading, panel, tiles } from "../parts/panels.js";
import { positionFields, positionOf } from "../parts/position.js";
import { loadHolders } from "../parts/queue-frame.js";
import { table } from "../parts/table.js";
import {
  age,
  amount,
  badge,
  clientLink,
  deadLettersLink,
  link,
  messageLink,
  muted,
  name,
  queueLink,
} from "../parts/text.js";
import { Traffic } from "../parts/traffic.js";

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
  const traffic = new Traffic(`${route}/history`, { isGroup: true });
  return defineView({
    title: `${id} on ${queue}`,
    section: "groups",
    async load() {
      /** @type {Promise<Group>} */
      const group = get(route);
      return Promise.all([group, memberList.load(), pendingList.load(), traffic.load(), loadHolders(queue, id)]);
    },
    render: ([group, members, pending, history, { letters }]) => [
      heading({
        trail: [link("Queues", ["queues"]), queueLink(queue)],
        title: name(id),
        badges: groupBadges(group),
        actions: actions(group),
      }),
      figures(group, letters),
      traffic.panel(history),
      panel({ title: "Members" }, memberTable(members.items), memberList.pager(members)),
      panel({ title: "Pending deliveries" }, pendingTable(queue, pending.items), pendingList.pager(pending)),
    ],
  });
}

/** @type {(group: Group, letters: number) => import("../core/markup.js").Child} */
function figures(group, letters) {
  const { queue, id, delayed, totals, committed_offset } = group;
  const deadLetters = deadLettersLink(amount(letters, "bad"), queue, { group: id });
  const sinceStart = `${plural(totals.failed, "failure")} since the broker started`;
  const committed = committed_offset === null ? muted("none") : String(committed_offset);
  return tiles([
    ["Lag", lagOf(group), delayed > 0 ? `and ${count(delayed)} delayed` : "due and not settled"],
    ["Oldest waiting", age(group.oldest_waiting_age_ms)],
    ["Pending", count(group.pending), `with ${plural(group.members, "member")}`],
    ["Redelivered", amount(totals.redelivered), `and ${count(totals.stolen)} stolen, since the broker started`],
    group.mode === "stream" ? ["Committed offset", committed] : ["Dead letters", deadLetters, sinceStart],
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
    actionButton(group.paused ? "Resume" : "Pause", () => act(toggle), { kind: group.paused ? "primary" : undefined }),
    actionButton("Seek", () => seek(group)),
    actionButton("Delete", () => remove(group), { kind: "danger" }),
  ];
}

/** @param {Group} group */
function seek(group) {
  /** @type {import("../parts/dialog.js").Question["preview"]} */
  const preview = async (fields) =>
    positionOf(fields) ? get(`${routeOf(group)}/impact`, { action: "seek", to: positionOf(fields) }) : undefined;
  const question = {
    title: ["Seek ", name(group.id)],
    content: positionFields("Move to"),
    verb: "Seek",
    destroys: true,
    preview,
  };
  // The end of the queue moves on, so the group goes to the offset that was shown.
  ask(question, async (_, { shown }) => {
    /** @type {Group} */
    const { lag } = await send("POST", `${routeOf(group)}/seek`, { to: String(shown.offset) });
    return `Moved ${group.id} to the offset ${shown.offset}. Its lag is ${count(lag)}.`;
  });
}

/** @param {Group} group */
function remove(group) {
  const preview = () => get(`${routeOf(group)}/impact`, { action: "delete" });
  confirmThen("Delete", name(group.id), preview, async () => {
    await send("DELETE", routeOf(group));
    go(["queues", group.queue]);
    return `Deleted ${group.id}.`;
  });
}
