// All queues.

/** @import { Page, Queue } from "../core/model.js" */

import { send } from "../core/api.js";
import { size } from "../core/format.js";
import { go, parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { field, input, select } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { Listing, nothingFound, searchBox, sortChooser } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";
import { queueBadges } from "../parts/queue-frame.js";
import { table } from "../parts/table.js";
import { age, amount, deadLettersLink, muted, queueLink } from "../parts/text.js";

const ORDERS = Object.entries({ name: "Name", messages: "Messages", lag: "Lag", dead_letters: "Dead letters" });
const TYPES = Object.entries({ classic: "Classic: keeps a message until it is settled", stream: "Stream: a log" });

export function queues() {
  /** @type {Listing<Page<Queue>>} */
  const listing = new Listing("/queues");
  const order = () => parameter("sort") || "name";
  return defineView({
    title: "Queues",
    section: "queues",
    load: () => listing.load({ search: parameter("search"), sort: order() }),
    render: (page) => [
      heading({ title: "Queues", actions: actionButton("New queue", create, { kind: "primary" }) }),
      listPanel(
        "Queues",
        [searchBox("Search queues"), sortChooser(ORDERS, order())],
        queueTable(page.items),
        listing.pager(page),
      ),
    ],
  });
}

/** @param {Queue[]} rows */
function queueTable(rows) {
  return table(rows, {
    key: (queue) => queue.name,
    ifEmpty: nothingFound("queues", "No queues yet. The first use of a $queue/ address creates one."),
    columns: [
      ["Queue", (queue) => [queueLink(queue.name), queueBadges(queue)], "wide"],
      ["Messages", (queue) => amount(queue.messages), "number"],
      ["Lag", (queue) => amount(queue.lag), "number"],
      ["Pending", (queue) => amount(queue.pending), "number"],
      ["Dead letters", deadLetters, "number"],
      ["Oldest", (queue) => age(queue.oldest_age_ms), "number"],
      ["Size", (queue) => (queue.bytes ? size(queue.bytes) : muted(size(0))), "number"],
      ["Groups", (queue) => amount(queue.groups), "number"],
      ["Consumers", (queue) => amount(queue.consumers), "number"],
    ],
  });
}

/** @param {Queue} queue */
function deadLetters({ name, dead_letters, kept_dead_letters, dead_letter_exchange }) {
  const letters = dead_letters + kept_dead_letters;
  // A `.dlq` counts its own messages once its queue has been deleted.
  if (letters > 0) return deadLettersLink(amount(letters, "bad"), name.replace(/\.dlq$/, ""));
  return dead_letter_exchange === null ? amount(0) : deadLettersLink("by exchange", name);
}

function create() {
  const content = [field("Name", input("name", { required: true })), field("Type", select(TYPES, { name: "type" }))];
  ask({ title: "New queue", content, verb: "Create" }, async (fields) => {
    /** @type {Queue} */
    const { name } = await send("POST", "/queues", { name: fields("name"), type: fields("type") });
    go(["queues", name]);
    return `Created ${name}.`;
  });
}
