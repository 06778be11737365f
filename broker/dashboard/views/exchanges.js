// AMQP exchanges, and the bindings of all of them or of one.

/** @import { Binding, Exchange, Page } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, visible } from "../core/format.js";
import { parameter } from "../core/place.js";
import { defineView } from "../core/view.js";
import { button } from "../parts/controls.js";
import { confirmThen } from "../parts/feedback.js";
import { Listing } from "../parts/listing.js";
import { heading, panel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { amount, badge, link, muted, name, none, queueLink } from "../parts/text.js";

export function exchanges() {
  /** @type {Listing<Page<Exchange>>} */
  const exchangeList = new Listing("/exchanges");
  /** @type {Listing<Page<Binding>>} */
  const bindingList = new Listing("/bindings");
  return defineView({
    title: "Exchanges",
    section: "exchanges",
    load: () => Promise.all([exchangeList.load(), bindingList.load({ source: parameter("source") })]),
    render([exchanges, bindings]) {
      const source = parameter("source");
      const bindingHead = source
        ? { title: `Bindings of ${visible(source)}`, tools: link("Show all", ["exchanges"]) }
        : { title: "Bindings" };
      return [
        heading({ title: "Exchanges" }),
        !source && panel({ title: "Exchanges" }, exchangeTable(exchanges.items), exchangeList.pager(exchanges)),
        panel(bindingHead, bindingTable(bindings.items), bindingList.pager(bindings)),
      ];
    },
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
    ifEmpty: "No exchanges.",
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
  const consequence = `Its ${plural(exchange.bindings, "binding")} go with it, and publishing to it will fail.`;
  const remove = () =>
    confirmThen("Delete", name(exchange.name), consequence, async () => {
      await send("DELETE", path`/exchanges/${exchange.name}`);
      return `Deleted ${exchange.name}.`;
    });
  return !isBuiltIn && button("Delete", remove, { kind: "danger", label: `Delete ${exchange.name}` });
}

/** @param {Binding[]} rows */
function bindingTable(rows) {
  const target = (/** @type {Binding} */ { destination, destination_type }) =>
    destination_type === "queue"
      ? queueLink(destination)
      : [bindingsLink(name(destination), destination), badge("plain", "exchange")];
  const code = (/** @type {string} */ text) => (text && text !== "{}" ? h("code", {}, name(text)) : none());
  return table(rows, {
    key: (binding) => binding.id,
    ifEmpty: "No bindings.",
    columns: [
      ["From", (binding) => name(binding.source), "wide"],
      ["To", target],
      ["Routing key", (binding) => code(binding.routing_key), "long"],
      ["Arguments", (binding) => code(JSON.stringify(binding.arguments)), "long"],
      ["Actions", unbindButton, "buttons"],
    ],
  });
}

/** @param {Binding} binding */
function unbindButton({ id, source, destination }) {
  const subject = [name(destination), " from ", name(source)];
  const unbind = () =>
    confirmThen("Unbind", subject, "Messages that only this binding matches will no longer reach it.", async () => {
      await send("DELETE", path`/bindings/${id}`);
      return `Unbound ${destination}.`;
    });
  return button("Unbind", unbind, { kind: "danger", label: `Unbind ${destination} from ${source}` });
}
