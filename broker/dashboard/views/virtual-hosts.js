// The virtual hosts that the user may enter.

/** @import { Page, VirtualHost } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { plural } from "../core/format.js";
import { may } from "../core/login.js";
import { go } from "../core/place.js";
import { checkLogin, defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing } from "../parts/listing.js";
import { nameField } from "../parts/named.js";
import { heading, panel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { amount, link, name, ownerBadge } from "../parts/text.js";

export function virtualHosts() {
  /** @type {Listing<Page<VirtualHost>>} */
  const listing = new Listing("/vhosts");
  const addButton = () => actionButton("New virtual host", create, { kind: "primary", isAllowed: may.changeUsers });
  return defineView({
    title: "Virtual hosts",
    section: "virtual-hosts",
    load: () => listing.load(),
    render: (page) => [
      heading({ title: "Virtual hosts", actions: addButton() }),
      panel({ title: "Virtual hosts" }, hostTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {VirtualHost[]} rows */
function hostTable(rows) {
  return table(rows, {
    key: (host) => host.name,
    ifEmpty: "You may not enter any virtual host.",
    columns: [
      [
        "Virtual host",
        (host) => [link(name(host.name), ["queues"], { vhost: host.name }), ownerBadge(host.owner)],
        "wide",
      ],
      ["Queues", (host) => amount(host.queues), "number"],
      ["Messages", (host) => amount(host.messages), "number"],
      ["Actions", (host) => host.name !== "/" && deleteButton(host.name), "buttons"],
    ],
  });
}

function create() {
  ask({ title: "New virtual host", content: nameField(), verb: "Create" }, async (fields) => {
    await send("POST", "/vhosts", { name: fields("name") });
    checkLogin();
    return `Created ${fields("name")}.`;
  });
}

/** @param {string} vhost */
function deleteButton(vhost) {
  async function preview() {
    /** @type {import("../core/model.js").Status} */
    const { messages, queues } = await get("/status", { vhost });
    const rest = "It deletes the exchanges, policies and schedules there, and closes the connections.";
    return { effects: [`It destroys ${plural(messages, "message")} in ${plural(queues, "queue")}.`, rest] };
  }
  const remove = () =>
    confirmThen("Delete", name(vhost), preview, async () => {
      await send("DELETE", path`/vhosts/${vhost}`, undefined, { confirm: true, vhost: "/" });
      go(["virtual-hosts"], { vhost: "/" });
      checkLogin();
      return `Deleted ${vhost}.`;
    });
  return actionButton("Delete", remove, { kind: "danger", label: `Delete ${vhost}`, isAllowed: may.changeUsers });
}
