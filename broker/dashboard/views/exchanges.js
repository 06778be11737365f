// AMQP exchanges, and the bindings of all of them or of one.

/** @import { Binding, Exchange, Page } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { count, visible } from "../core/format.js";
import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { checkBox, field, given, input, pairsOf, select, sideBySide, textArea } from "../parts/controls.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing, nothingFound, searchBox } from "../parts/listing.js";
import { heading, listPanel, panel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { amount, badge, code, link, muted, name, none, queueLink } from "../parts/text.js";

/** @type {import("../parts/controls.js").Options} */
const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash"].map((type) => [type, type]);
const DESTINATIONS = Object.entries({ queue: "A queue", exchange: "An exchange" });

export function exchanges() {
  /** @type {Listing<Page<Exchange>>} */
  const exchangeList = new Listing("/exchanges");
  /** @type {Listing<Page<Binding>>} */
  const bindingList = new Listing("/bindings");
  return defineView({
    title: "Exchanges",
    section: "exchanges",
    load: () =>
      Promise.all([
        exchangeList.load({ search: parameter("search") }),
        bindingList.load({ source: parameter("source") }),
      ]),
    render([exchanges, bindings]) {
      const source = parameter("source");
      const title = source ? `Bindings of ${visible(source)}` : "Bindings";
      const tools = [
        source && link("Show all", ["exchanges"]),
        actionButton("New binding", () => createBinding(source)),
      ];
      return [
        heading({ title: "Exchanges", actions: actionButton("New exchange", createExchange, { kind: "primary" }) }),
        !source &&
          listPanel(
            "Exchanges",
            searchBox("Search exchanges"),
            exchangeTable(exchanges.items),
            exchangeList.pager(exchanges),
          ),
        panel({ title, tools }, bindingTable(bindings.items), bindingList.pager(bindings)),
      ];
    },
  });
}

function createExchange() {
  const content = [
    sideBySide(field("Name", input("name", { required: true })), field("Type", select(TYPES, { name: "type" }))),
    field("Alternate exchange", input("alternate"), "Optional: it takes what no binding matches."),
    field("Hash header", input("hash_header"), "Optional: what a consistent-hash exchange goes by."),
    checkBox("auto_delete", "Delete it with its last binding"),
    checkBox("internal", "Only other exchanges may publish to it"),
    checkBox("delayed", "Take the header x-delay"),
  ];
  ask({ title: "New exchange", content, verb: "Create" }, async (fields) => {
    const flags = Object.fromEntries(["auto_delete", "internal", "delayed"].map((flag) => [flag, fields(flag) !== ""]));
    await send("POST", "/exchanges", { ...given(fields, "name", "type", "alternate", "hash_header"), ...flags });
    return `Created ${fields("name")}.`;
  });
}

/** @param {string} source */
function createBinding(source) {
  const content = [
    field("From the exchange", input("source", { required: true, value: source })),
    sideBySide(
      field("To", select(DESTINATIONS, { name: "destination_type" })),
      field("Named", input("destination", { required: true })),
    ),
    field("Routing key", input("routing_key"), "For a topic exchange, a pattern such as orders.*"),
    field("Arguments", textArea("arguments", 2, { placeholder: "name: value" }), "For a headers exchange, one a line."),
  ];
  ask({ title: "New binding", content, verb: "Bind" }, async (fields) => {
    // As on the command line, a value is text unless it is a JSON number or flag.
    const typed = (/** @type {string} */ text) =>
      /^(true|false|-?(0|[1-9]\d{0,14})(\.\d+)?)$/.test(text) ? JSON.parse(text) : text;
    const pairs = Object.entries(pairsOf(fields("arguments"))).map(([name, text]) => [name, typed(text)]);
    const ends = given(fields, "source", "destination", "destination_type", "routing_key");
    await send("POST", "/bindings", { ...ends, arguments: Object.fromEntries(pairs) });
    return `Bound ${fields("destination")} to ${fields("source")}.`;
  });
}

/** @type {(text: import("../core/markup.js").Child, source: string) => import("../core/markup.js").Child} */
const bindingsLink = (text, source) => link(text, ["exchanges"], { source });

/** @param {Exchange[]} rows */
function exchangeTable(rows) {
  const title = (/** @type {Exchange} */ exchange) => [
    exchange.name ? name(exchange.name) : muted("the default exchange"),
    !exchange.durable && badge("plain", "transient"),
    exchange.auto_delete && badge("plain", "auto-delete"),
    exchange.internal && badge("plain", "internal"),
  ];
  return table(rows, {
    key: (exchange) => exchange.name,
    ifEmpty: nothingFound("exchanges", "No exchanges."),
    columns: [
      ["Exchange", title, "wide"],
      ["Type", (exchange) => exchange.type],
      ["Alternate", ({ alternate }) => (alternate ? name(alternate) : none())],
      ["Bindings", ({ name, bindings }) => (bindings ? bindingsLink(count(bindings), name) : amount(0)), "number"],
      ["Actions", deleteButton, "buttons"],
    ],
  });
}

/** @param {Exchange} exchange */
function deleteButton(exchange) {
  const isBuiltIn = exchange.name === "" || exchange.name.startsWith("amq.");
  const consequence = () => get(path`/exchanges/${exchange.name}/impact`);
  const remove = () =>
    confirmThen("Delete", name(exchange.name), consequence, async () => {
      await send("DELETE", path`/exchanges/${exchange.name}`);
      return `Deleted ${exchange.name}.`;
    });
  return !isBuiltIn && actionButton("Delete", remove, { kind: "danger", label: `Delete ${exchange.name}` });
}

/** @param {Binding[]} rows */
function bindingTable(rows) {
  const target = (/** @type {Binding} */ { destination, destination_type }) =>
    destination_type === "queue"
      ? queueLink(destination)
      : [bindingsLink(name(destination), destination), badge("plain", "exchange")];
  return table(rows, {
    key: (binding) => binding.id,
    ifEmpty: "No bindings.",
    columns: [
      ["From", (binding) => name(binding.source), "wide"],
      ["To", target],
      ["Routing key", (binding) => code(binding.routing_key), "long"],
      ["Arguments", (binding) => code(JSON.stringify(binding.arguments).replace(/^{}$/, "")), "long"],
      ["Actions", unbindButton, "buttons"],
    ],
  });
}

/** @param {Binding} binding */
function unbindButton({ id, source, destination }) {
  const subject = [name(destination), " from ", name(source)];
  const unbind = () =>
    confirmThen(
      "Unbind",
      subject,
      () => get(path`/bindings/${id}/impact`),
      async () => {
        await send("DELETE", path`/bindings/${id}`);
        return `Unbound ${destination}.`;
      },
    );
  return actionButton("Unbind", unbind, { kind: "danger", label: `Unbind ${destination} from ${source}` });
}
