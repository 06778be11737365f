// What surrounds every view: the navigation, and the banners that say when something is wrong.

/** @import { Refusal } from "../core/api.js" */
/** @import { Child } from "../core/markup.js" */
/** @import { Status } from "../core/model.js" */

import { byId, h } from "../core/dom.js";
import { duration, size, visible } from "../core/format.js";
import { go, here, href } from "../core/place.js";
import { chooser, form, input } from "./controls.js";
import { toast } from "./feedback.js";
import { link } from "./text.js";
import { themeButton } from "./theme.js";

const SECTIONS = Object.entries({
  "": "Overview",
  queues: "Queues",
  groups: "Groups",
  connections: "Connections",
  sessions: "Sessions",
  exchanges: "Exchanges",
  publish: "Publish",
  cluster: "Cluster",
});

/**
 * @param {{
 *   place: string, section: string, content: Child, status?: Status, refusal?: Refusal,
 *   outage?: { cause: Error, since: number },
 * }} state
 */
export function shell({ place, section, content, status, refusal, outage }) {
  const page = h("div", { key: place, class: outage ? "page stale" : "page" }, content);
  return [
    h("button", { type: "button", class: "skip", onclick: () => byId("content").focus() }, "Skip to content"),
    topBar(section, status),
    outage && outageBanner(outage.cause, outage.since),
    status?.disk.accepting === false && banner("The disk is nearly full, so publishes are refused."),
    h("main", { id: "content", tabindex: "-1" }, refusal && refusalNotice(refusal), page),
    status && footer(status),
  ];
}

/**
 * @param {string} section
 * @param {Status} [status]
 */
function topBar(section, status) {
  const isClustered = section === "cluster" || Boolean(status?.node_id);
  const links = SECTIONS.filter(([path]) => path !== "cluster" || isClustered).map(([path, label]) =>
    h("a", { href: href([path]), "aria-current": path === section && "page" }, label),
  );
  return h(
    "header",
    { class: "top" },
    h("span", { class: "brand" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Weir"),
    h("nav", { "aria-label": "Sections" }, links),
    h("div", { class: "actions" }, vhostChooser(section, status?.virtual_hosts ?? []), messageFinder(), themeButton()),
  );
}

/**
 * @param {string} section
 * @param {string[]} vhosts
 */
function vhostChooser(section, vhosts) {
  /** @type {import("./controls.js").Options} */
  const options = vhosts.map((vhost) => [vhost, visible(vhost)]);
  return vhosts.length > 1 && chooser("Virtual host", options, here().vhost, (vhost) => go([section], { vhost }));
}

function messageFinder() {
  const find = (/** @type {import("./controls.js").Fields} */ fields) => {
    const [, queue, offset] = /^(.+):(\d+)$/.exec(fields("id").trim()) ?? [];
    if (queue && offset) go(["queues", queue, "messages", offset]);
    else toast("bad", "A message id is a queue and an offset, such as orders:42.");
  };
  const box = input("id", { placeholder: "Find orders:42", "aria-label": "Find a message by id", required: true });
  return form(find, { role: "search" }, box);
}

/** @type {(headline: string, detail?: string) => Child} */
const banner = (headline, detail) => h("p", { class: "banner", role: "alert" }, h("b", {}, headline), " ", detail);

/** @type {(cause: Error, since: number) => Child} */
function outageBanner(cause, since) {
  const detail = `${cause.message} Nothing here has been updated since ${new Date(since).toLocaleTimeString()}.`;
  return banner("The broker is unreachable.", `${detail} Trying again…`);
}

/** @param {Refusal} refusal */
function refusalNotice({ status, message }) {
  // The virtual host may be what is missing.
  const wayOut = status === 404 && link("Go to the overview", [], { vhost: "" });
  return h("p", { class: "notice bad", role: "alert" }, h("span", {}, visible(message)), wayOut);
}

/** @param {Status} status */
function footer({ version, started_at, node_id, memory_bytes, disk, listeners }) {
  const notes = [
    node_id ? `Weir ${version} on node ${node_id}, the leader` : `Weir ${version}`,
    `up ${duration(Date.now() - Date.parse(started_at))}`,
    `${size(memory_bytes)} of memory`,
    `${size(disk.used_bytes)} on disk, ${size(disk.free_bytes)} free`,
    ...Object.entries(listeners).map(([listener, addresses]) => `${listener} ${addresses[0]}`),
  ];
  const items = notes.map((note) => h("span", {}, note));
  return h("footer", { class: "bottom" }, items);
}
