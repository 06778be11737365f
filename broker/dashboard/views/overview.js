// The first page: how much there is to do, what needs attention, and which groups are furthest behind.

/** @import { Group, Page, Status } from "../core/model.js" */

import { get } from "../core/api.js";
import { count, plural } from "../core/format.js";
import { defineView } from "../core/view.js";
import { findingsPanel } from "../parts/findings.js";
import { groupTable } from "../parts/group-table.js";
import { heading, panel, tiles } from "../parts/panels.js";
import { amount, link } from "../parts/text.js";
import { Traffic } from "../parts/traffic.js";
import { welcome } from "./welcome.js";

const SHOWN_GROUPS = 8;
/** The list costs the broker a pass over all queues. */
const LIST_EVERY_MS = 3000;

export function overview() {
  const traffic = new Traffic("/history");
  /** @type {{ groups: Page<Group>, at: number } | undefined} */
  let latest;
  async function loadGroups() {
    if (!latest || performance.now() - latest.at >= LIST_EVERY_MS) {
      latest = { groups: await get("/groups", { sort: "lag", limit: SHOWN_GROUPS }), at: performance.now() };
    }
    return latest.groups.items;
  }
  return defineView({
    title: "Overview",
    section: "",
    load: () => Promise.all([loadGroups(), traffic.load()]),
    render([groups, history], status, isStale) {
      if (status.queues === 0) return [status.findings.length > 0 && findingsPanel(status, isStale), welcome(status)];
      const ifEmpty = "No groups yet. A group appears with its first consumer.";
      return [
        heading({ title: "Overview" }),
        figures(status),
        findingsPanel(status, isStale),
        traffic.panel(history),
        panel(
          { title: "Groups by lag", tools: link("All groups", ["groups"]) },
          groupTable(groups, { ifEmpty, withQueue: true }),
        ),
      ];
    },
  });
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
