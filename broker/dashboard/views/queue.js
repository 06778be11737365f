// A queue's summary: its figures, its groups, its traffic, and the settings that shape it most.

/** @import { Group, Page, Queue, QueueDetail } from "../core/model.js" */
/** @import { FramedQueue } from "../parts/queue-frame.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, size } from "../core/format.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { changeSettings } from "../parts/change-settings.js";
import { field, given, input, select } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { groupTable } from "../parts/group-table.js";
import { Listing } from "../parts/listing.js";
import { empty, facts, panel, tiles } from "../parts/panels.js";
import { positionFields, positionOf } from "../parts/position.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { flatten } from "../parts/settings.js";
import { age, amount, code, link, name } from "../parts/text.js";
import { Traffic } from "../parts/traffic.js";

const MODES = Object.entries({ classic: "Classic: leases and retries", stream: "Stream: a cursor over the log" });
const LIMITS = {
  rate_limit: "Rate, for each group",
  burst: "Burst",
  max_in_flight: "In flight, for each group",
  "per_key.rate_limit": "Rate, for each fairness key",
  "per_key.burst": "Burst, for each key",
  "per_key.max_in_flight": "In flight, for each key",
};

/** @param {string} queueName */
export function queue(queueName) {
  /** @type {Listing<Page<Group>>} */
  const listing = new Listing(path`/queues/${queueName}/groups`);
  const traffic = new Traffic(path`/queues/${queueName}/history`);
  return defineView({
    title: queueName,
    section: "queues",
    load: () => Promise.all([loadQueue(queueName), listing.load(), traffic.load()]),
    render([queue, groups, history]) {
      const ifEmpty = "No groups yet. One appears with its first consumer, or it can be created ahead of that.";
      const groupPanel = panel(
        { title: "Groups", tools: actionButton("New group", () => createGroup(queue)) },
        groupTable(groups.items, { ifEmpty }),
        listing.pager(groups),
      );
      const setUp = h("div", { class: "side-by-side" }, setUpPanel(queue), limitsPanel(queue));
      return queueFrame(queue, "", figures(queue), groupPanel, traffic.panel(history), setUp);
    },
  });
}

/** @param {FramedQueue} queue */
function figures(queue) {
  const kept = queue.kept_dead_letters;
  return tiles([
    ["Lag", count(queue.lag), "of the slowest group"],
    ["Pending", count(queue.pending), `with ${plural(queue.consumers, "consumer")}`],
    ["Dead letters", amount(queue.letters, "bad"), kept > 0 && `and ${count(kept)} kept in the queue`],
    ["Messages", count(queue.messages), [size(queue.bytes), queue.delayed > 0 && `, ${count(queue.delayed)} delayed`]],
    ["Oldest message", age(queue.oldest_age_ms)],
  ]);
}

/** @param {QueueDetail} queue */
function setUpPanel({ dead_letter_exchange: source, dead_letter_routing_key: key, ...queue }) {
  const values = new Map(flatten(queue.settings));
  const limits = ["max_messages", "max_bytes"].flatMap((limit) => values.get(`retention.${limit}`) ?? []);
  const exchange = source ? link(name(source), ["exchanges"], { source }) : "the default exchange";
  const declared = flatten(queue.arguments ?? {}).map(([argument, value]) =>
    h("div", {}, code(`${argument}=${value}`)),
  );
  const known = facts([
    ["Type", queue.quorum ? "quorum" : queue.type],
    ["Message TTL", values.get("message_ttl")],
    ["Oldest kept", values.get("retention.max_age")],
    ["Holds at most", limits.length > 0 && `${limits.join(" and ")}; when full: ${values.get("overflow")}`],
    ["Dead letters go to", source !== null && [exchange, key !== null && [", with the key ", code(key)]]],
    ["Delivery limit", values.get("delivery_limit")],
    ["Deleted if unused for", values.get("expires")],
    ["Stores the topics", values.has("topics") && code(values.get("topics") ?? "")],
    ["Policies", queue.policies.length > 0 && link(name(queue.policies.join(", ")), ["policies"])],
    ["Declared with", declared.length > 0 && declared],
  ]);
  return panel({ title: "Set-up" }, known);
}

/** @param {QueueDetail} queue */
function limitsPanel(queue) {
  const values = new Map(flatten(queue.settings));
  const isSet = (/** @type {string} */ key) => values.has(key.replace("burst", "rate_limit")) && values.has(key);
  const limits = Object.entries(LIMITS).filter(([key]) => isSet(key));
  const change = () => changeSettings(queue, "Change the limits", Object.keys(LIMITS));
  return panel(
    { title: "Limits on deliveries", tools: actionButton("Change limits", change) },
    limits.length > 0 ? facts(limits.map(([key, label]) => [label, values.get(key)])) : empty("No limits."),
  );
}

/** @param {Queue} queue */
function createGroup(queue) {
  const content = [
    field("Name", input("name", { required: true })),
    field("Filter", input("filter"), "Optional: a pattern of routing keys, such as eu/#."),
    field("Mode", select(MODES, { name: "mode", value: queue.type })),
    positionFields("Start at", [["", "Where a consumer would"]]),
  ];
  ask({ title: "New group", content, verb: "Create" }, async (fields) => {
    const start = positionOf(fields) || undefined;
    if (fields("kind") && !start) throw new Error("Fill in where the group starts.");
    /** @type {Group} */
    const group = await send("POST", path`/queues/${queue.name}/groups`, {
      ...given(fields, "name", "filter", "mode"),
      start,
    });
    return `Created ${group.id}.`;
  });
}
