// What surrounds every view: the navigation, who is signed in, and the banners that say when something is wrong.

/** @import { Refusal, Unreachable } from "../core/api.js" */
/** @import { Child } from "../core/markup.js" */
/** @import { Status } from "../core/model.js" */

import { send } from "../core/api.js";
import { now } from "../core/clock.js";
import { byId, h } from "../core/dom.js";
import { duration, localTime, size, visible } from "../core/format.js";
import { login, may } from "../core/login.js";
import { go, here, href } from "../core/place.js";
import { checkLogin } from "../core/view.js";
import { act, actionButton } from "./actions.js";
import { chooser, form, input } from "./controls.js";
import { badge, link, name } from "./text.js";
import { themeButton } from "./theme.js";
import { toast } from "./toast.js";

/** @type {[path: string, label: string, isOffered?: () => boolean][]} */
const SECTIONS = [
  ["", "Overview"],
  ["queues", "Queues"],
  ["groups", "Groups"],
  ["schedules", "Schedules", may.readMessages],
  ["exchanges", "Exchanges"],
  ["topics", "Topics", () => may.useMqtt() && may.readMessages()],
  ["publish", "Publish", may.change],
  ["connections", "Connections"],
  ["sessions", "Sessions", may.useMqtt],
  ["bridges", "Bridges", may.useMqtt],
  ["policies", "Policies"],
  ["users", "Users", may.seeUsers],
  ["virtual-hosts", "Virtual hosts"],
  ["cluster", "Cluster", may.seeCluster],
];

export const brand = () => h("span", { class: "brand" }, h("img", { src: "dashboard/icon.svg", alt: "" }), "Weir");

/**
 * @param {{
 *   place: string, section?: string, content: Child, status?: Status, refusal?: Refusal, outage?: Unreachable,
 *   answeredAt: number,
 * }} state
 */
export function shell({ place, section = "", content, status, refusal, outage, answeredAt }) {
  const page = h("div", { key: place, class: outage ? "page stale" : "page" }, content);
  return [
    h("button", { type: "button", class: "skip", onclick: () => byId("content").focus() }, "Skip to content"),
    topBar(section),
    outage && outageBanner(outage, answeredAt),
    !outage && status?.disk.accepting === false && banner("The disk is full or failing, so publishes are refused."),
    h("main", { id: "content", tabindex: "-1" }, refusal && refusalNotice(refusal), page),
    status && footer(status),
  ];
}

/** @param {string} section */
function topBar(section) {
  const links = SECTIONS.filter(([, , isOffered = may.look]) => isOffered()).map(([path, label]) =>
    h("a", { key: path, href: href([path]), "aria-current": path === section && "page" }, label),
  );
  const tools = [vhostChooser(section), may.readMessages() && messageFinder(), user(), themeButton()];
  return h(
    "header",
    { class: "top" },
    brand(),
    h("div", { class: "actions" }, tools),
    h("nav", { "aria-label": "Sections" }, links),
  );
}

/** @param {string} section */
function vhostChooser(section) {
  const [{ vhost }, allowed] = [here(), login?.virtual_hosts ?? []];
  /** @type {import("./controls.js").Options} */
  const options = [...new Set([vhost, ...allowed])].sort().map((each) => [each, visible(each)]);
  const choose = (/** @type {string} */ vhost) => go([section === "none" ? "" : section], { vhost });
  return login && (options.length > 1 || vhost !== "/") && chooser("Virtual host", options, vhost, choose);
}

function user() {
  if (!login?.has_users) return null;
  if (login.user === null) return link("Sign in", ["sign-in"]);
  const signOut = async () => {
    await send("DELETE", "/login");
    checkLogin();
    return "Signed out.";
  };
  return [
    h("span", { class: "user" }, name(login.user), " ", login.admin !== "full" && badge("plain", login.admin)),
    login.signed_in && actionButton("Sign out", () => act(signOut), { isAllowed: may.look }),
  ];
}

function messageFinder() {
  const find = (/** @type {import("./controls.js").Fields} */ fields) => {
    // Spaces around an id are from pasting it, unless they are the whole of the queue's name.
    const [, queue, offset] = /^\s*(\S.*):(\d+)\s*$/s.exec(fields("id")) ?? /^(\s+):(\d+)\s*$/.exec(fields("id")) ?? [];
    if (queue && offset) go(["queues", queue, "messages", offset]);
    else toast("bad", "A message id is a queue and an offset, such as orders:42.");
  };
  const box = input("id", { placeholder: "Find orders:42", "aria-label": "Find a message by id", required: true });
  return form(find, { role: "search" }, box);
}

/** @type {(headline: string, ...detail: Child[]) => Child} */
const banner = (headline, ...detail) => h("p", { class: "banner", role: "alert" }, h("b", {}, headline), " ", detail);

/** @type {(outage: Unreachable, answeredAt: number) => Child} */
function outageBanner({ code, message }, answeredAt) {
  const age = answeredAt > 0 && `What you see is from ${localTime(answeredAt)}. `;
  if (code !== "no-leader") return banner("The broker is unreachable.", `${message} `, age, "Trying again…");
  return banner(
    "The cluster has no leader, and serves no client.",
    age,
    may.seeCluster() && link("Show the nodes", ["cluster"]),
  );
}

/** @param {Refusal} refusal */
function refusalNotice({ message }) {
  // The virtual host may be what is missing or forbidden.
  const wayOut = link("Go to the overview", [], { vhost: "" });
  return h("p", { class: "notice bad", role: "alert" }, h("span", {}, visible(message)), wayOut);
}

/** @param {Status} status */
function footer({ version, started_at, node_id, memory_bytes, disk, listeners }) {
  const notes = [
    node_id ? `Weir ${version} on node ${node_id}, the leader` : `Weir ${version}`,
    `up ${duration(now() - Date.parse(started_at))}`,
    `${size(memory_bytes)} of memory`,
    `${size(disk.used_bytes)} on disk, ${size(disk.free_bytes)} free`,
    ...Object.entries(listeners).map(([listener, addresses]) => `${listener} ${addresses[0]}`),
  ];
  const items = notes.map((note) => h("span", {}, note));
  return h("footer", { class: "bottom" }, items);
}
