// The groups of all queues.

/** @import { Group, Page } from "../core/model.js" */

import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { groupTable } from "../parts/group-table.js";
import { Listing, nothingFound, searchBox, sortChooser } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";

const ORDERS = Object.entries({ lag: "Lag", name: "Name" });

export function groups() {
  /** @type {Listing<Page<Group>>} */
  const listing = new Listing("/groups");
  const order = () => parameter("sort") || "lag";
  return defineView({
    title: "Groups",
    section: "groups",
    load: () => listing.load({ search: parameter("search"), sort: order() }),
    render(page) {
      const ifEmpty = nothingFound("groups", "No groups yet. A group appears with its first consumer.");
      const tools = [searchBox("Search groups"), sortChooser(ORDERS, order())];
      const rows = groupTable(page.items, { ifEmpty, withQueue: true });
      return [heading({ title: "Groups" }), listPanel("Groups", tools, rows, listing.pager(page))];
    },
  });
}
