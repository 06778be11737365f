// The first page: how much there is to do, what needs attention, and which groups are furthest behind.

/** @import { Group, Page, Queue, Status } from "../core/model.js" */

import { get } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { defineView } from "../core/view.js";
import { groupTable } from "../parts/group-table.js";
import { heading, panel, tiles } from "../parts/panels.js";
import { amount, link } from "../parts/text.js";
import { trafficOfBroker, trafficPanel } from "../parts/traffic.js";
import { attention } from "./attention.js";
import { welcome } from "./welcome.js";

/** How many of the worst are searched for trouble. */
const EXAMINED = 50;
const SHOWN_GROUPS = 8;
/** Each of the three lists costs the broker a pass over all queues. */
const EXAMINE_EVERY_MS = 3000;

export function overview() {
  /** @type {Awaited<ReturnType<typeof examine>> | undefined} */
  let latest;
  return defineView({
    title: "Overview",
    section: "",
    async load() {
      if (!latest || performance.now() - latest.at >= EXAMINE_EVERY_MS) latest = await examine();
      return latest;
    },
    render(worst, status) {
      if (status.queues === 0) return welcome(status);
      const ifEmpty = "No groups yet. A group appears with its first consumer.";
      return [
        heading({ title: "Overview" }),
        figures(status),
        attention(worst),
        trafficPanel(trafficOfBroker(status)),
        panel(
          { title: "Groups by lag", tools: link("All groups", ["groups"]) },
          groupTable(worst.groups.slice(0, SHOWN_GROUPS), { ifEmpty, withQueue: true }),
        ),
      ];
    },
  });
}

async function examine() {
  /** @type {[Page<Group>, Page<Queue>, Page<Queue>]} */
  const [groups, failing, fullest] = await Promise.all([
    get("/groups", { sort: "lag", limit: EXAMINED }),
    get("/queues", { sort: "dead_letters", limit: EXAMINED }),
    get("/queues", { sort: "messages", limit: EXAMINED }),
  ]);
  return { groups: groups.items, failing: failing.items, fullest: fullest.items, at: performance.now() };
}

/** @param {Status} status */
function figures(status) {
  return tiles([
    ["Lag", count(status.lag), `in ${plural(status.groups, "group")}`],
    ["Pending", count(status.pending), "held by workers"],
    ["Dead letters", amount(status.dead_letters, "bad"), link("By queue", ["queues"], { sort: "dead_letters" })],
    ["Messages", count(status.messages), `in ${plural(status.queues, "queue")}`],
    ["Connections", count(status.connections), "open now"],
  ]);
}
