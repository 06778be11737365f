// Bridges to other MQTT brokers, and how far behind each is.

/** @import { Bridge, Page } from "../core/model.js" */

import { h } from "../core/dom.js";
import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { Listing, nothingFound, searchBox } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { age, amount, badge, code, muted, name, time } from "../parts/text.js";

export function bridges() {
  /** @type {Listing<Page<Bridge>>} */
  const listing = new Listing("/bridges");
  return defineView({
    title: "Bridges",
    section: "bridges",
    load: () => listing.load({ search: parameter("search") }),
    render: (page) => [
      heading({ title: "Bridges" }),
      listPanel("Bridges", searchBox("Search bridges"), bridgeTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {Bridge[]} rows */
function bridgeTable(rows) {
  return table(rows, {
    key: (bridge) => bridge.name,
    ifEmpty: nothingFound("bridges", "No bridges. Add one to the configuration file, or with weir apply."),
    columns: [
      ["Bridge", (bridge) => [name(bridge.name), h("div", {}, code(bridge.url))], "wide"],
      ["State", state, "wide"],
      ["To send", (bridge) => amount(bridge.lag), "number"],
      ["Oldest", (bridge) => age(bridge.oldest_age_ms), "number"],
      ["Sent", (bridge) => amount(bridge.sent), "number"],
      ["Received", (bridge) => amount(bridge.received), "number"],
      ["Refused", (bridge) => amount(bridge.refused, "bad"), "number"],
      ["Missed", (bridge) => amount(bridge.missed, "bad"), "number"],
    ],
  });
}

/** @param {Bridge} bridge */
function state({ connected, problem, since }) {
  const word = connected
    ? badge(problem ? "warn" : "good", problem ? "held up" : "connected")
    : badge("bad", "not connected");
  return [word, " ", muted(time(since)), problem && h("div", {}, name(problem))];
}
