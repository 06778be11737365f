// Open connections, in every virtual host.

/** @import { Connection, Page } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { count, PROTOCOLS } from "../core/format.js";
import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { confirmThen } from "../parts/dialog.js";
import { Listing, nothingFound, searchBox } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { muted, name, time } from "../parts/text.js";

export function connections() {
  /** @type {Listing<Page<Connection>>} */
  const listing = new Listing("/connections");
  return defineView({
    title: "Connections",
    section: "connections",
    load: () => listing.load({ search: parameter("search") }),
    render: (page) => [
      heading({ title: "Connections" }),
      listPanel("Connections", searchBox("Search connections"), connectionTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {Connection[]} rows */
function connectionTable(rows) {
  return table(rows, {
    key: (connection) => connection.id,
    ifEmpty: nothingFound("connections", "No client is connected."),
    columns: [
      ["Client", ({ client }) => (client ? name(client) : muted("in its handshake")), "wide"],
      ["User", ({ user }) => (user === null ? muted("anonymous") : name(user))],
      ["Protocol", ({ protocol }) => PROTOCOLS[protocol]],
      ["From", ({ peer }) => peer, "long"],
      ["Virtual host", ({ vhost }) => name(vhost)],
      ["Lag", ({ lag_messages }) => count(lag_messages), "number"],
      ["Missed", ({ missed }) => count(missed), "number"],
      ["Connected", ({ connected_at }) => time(connected_at), "number"],
      ["Actions", closeButton, "buttons"],
    ],
  });
}

/** @param {Connection} connection */
function closeButton({ id, client, peer }) {
  const who = client || peer;
  const close = () =>
    confirmThen(
      "Disconnect",
      name(who),
      "The messages that it holds are offered again. It may reconnect.",
      async () => {
        await send("DELETE", path`/connections/${id}`);
        return `Disconnected ${who}.`;
      },
    );
  return actionButton("Disconnect", close, { kind: "danger", label: `Disconnect ${who}` });
}
