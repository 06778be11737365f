// MQTT sessions that outlive their connections.

/** @import { Page, Session } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { confirmThen } from "../parts/dialog.js";
import { Listing, nothingFound, searchBox } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { amount, badge, muted, name, none, time } from "../parts/text.js";

const SHOWN_FILTERS = 5;

export function sessions() {
  /** @type {Listing<Page<Session>>} */
  const listing = new Listing("/sessions");
  return defineView({
    title: "MQTT sessions",
    section: "sessions",
    load: () => listing.load({ search: parameter("search"), vhost: "/" }),
    render: (page) => [
      heading({ title: "MQTT sessions" }),
      listPanel("Sessions", searchBox("Search sessions"), sessionTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {Session[]} rows */
function sessionTable(rows) {
  return table(rows, {
    key: (session) => session.client_id,
    ifEmpty: nothingFound("sessions", "No MQTT client has asked to keep its session."),
    columns: [
      ["Client id", (session) => name(session.client_id), "wide"],
      ["Subscriptions", filters, "wide"],
      ["State", ({ connected }) => (connected ? badge("good", "connected") : badge("plain", "offline"))],
      ["Backlog", (session) => amount(session.backlog), "number"],
      ["Missed", (session) => amount(session.missed), "number"],
      ["Expires", expiry, "number"],
      ["Actions", deleteButton, "buttons"],
    ],
  });
}

/** @param {Session} session */
function filters({ subscriptions }) {
  const shown = subscriptions.slice(0, SHOWN_FILTERS).map((filter) => h("div", {}, h("code", {}, name(filter))));
  const hidden = subscriptions.length - shown.length;
  return shown.length === 0 ? muted("no subscriptions") : [shown, hidden > 0 && muted(`and ${count(hidden)} more`)];
}

/** @param {Session} session */
function expiry({ connected, expires_at }) {
  if (expires_at) return time(expires_at);
  return connected ? none() : "never";
}

/** @param {Session} session */
function deleteButton({ client_id }) {
  async function consequence() {
    /** @type {Page<Session>} */
    const { items } = await get("/sessions", { pattern: client_id, limit: 1000, vhost: "/" });
    const session = items.find((each) => each.client_id === client_id);
    if (!session) throw new Error("The session no longer exists.");
    const lost = `${plural(session.backlog, "message")} and ${plural(session.subscriptions.length, "subscription")}`;
    return { effects: [`It destroys ${lost}.`, ...(session.connected ? ["It disconnects the client."] : [])] };
  }
  const remove = () =>
    confirmThen("Delete", ["the session of ", name(client_id)], consequence, async () => {
      await send("DELETE", path`/sessions/${client_id}`, undefined, { vhost: "/" });
      return `Deleted the session of ${client_id}.`;
    });
  return actionButton("Delete", remove, { kind: "danger", label: `Delete ${client_id}` });
}
