// Policies, which give settings to all queues whose names match.

/** @import { Page, Policy } from "../core/model.js" */

import { get, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { field, input, pairsOf, pairsText, sideBySide, textArea } from "../parts/controls.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing } from "../parts/listing.js";
import { nameField, nameWithOwner, save } from "../parts/named.js";
import { heading, panel } from "../parts/panels.js";
import { flatten, nest } from "../parts/settings.js";
import { table } from "../parts/table.js";
import { amount, badge, code, name } from "../parts/text.js";

export function policies() {
  /** @type {Listing<Page<Policy>>} */
  const listing = new Listing("/policies");
  return defineView({
    title: "Policies",
    section: "policies",
    load: () => listing.load(),
    render: (page) => [
      heading({ title: "Policies", actions: actionButton("New policy", () => edit(), { kind: "primary" }) }),
      panel({ title: "Policies" }, policyTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {Policy[]} rows */
function policyTable(rows) {
  const settings = (/** @type {Policy} */ policy) =>
    flatten(policy.settings).map(([key, value]) => h("div", {}, code(`${key}: ${value}`)));
  return table(rows, {
    key: (policy) => policy.name,
    ifEmpty: "No policies. One gives settings to every queue whose name matches its pattern.",
    columns: [
      ["Policy", nameWithOwner, "wide"],
      [
        "Pattern",
        ({ pattern, apply_to }) => [code(pattern), apply_to && badge("plain", `regex for ${apply_to}`)],
        "long",
      ],
      ["Settings", settings, "wide"],
      ["Priority", ({ priority }) => String(priority), "number"],
      ["Queues", ({ queues }) => amount(queues), "number"],
      ["Actions", buttons, "buttons"],
    ],
  });
}

/** @param {Policy} policy */
function buttons(policy) {
  const route = path`/policies/${policy.name}`;
  const preview = async () => {
    /** @type {Policy} */
    const { queues } = await get(route);
    return { effects: [`It takes its settings from ${plural(queues, "queue")}.`] };
  };
  const remove = () =>
    confirmThen("Delete", name(policy.name), preview, async (_, { insist }) => {
      await send("DELETE", route, undefined, insist);
      return `Deleted ${policy.name}.`;
    });
  return [
    // Saving would read its regular expression as a plain pattern. RabbitMQ's API and `weir apply` can change it.
    policy.apply_to === null && actionButton("Edit", () => edit(policy), { label: `Edit ${policy.name}` }),
    actionButton("Delete", remove, { kind: "danger", label: `Delete ${policy.name}` }),
  ];
}

/** @param {Policy} [policy] */
function edit(policy) {
  const settings = {
    required: true,
    placeholder: "retention.max_age: 7d",
    value: pairsText(flatten(policy?.settings ?? {})),
  };
  const content = [
    nameField(policy),
    sideBySide(
      field(
        "Pattern",
        input("pattern", { required: true, value: policy?.pattern }),
        "Names, in which * matches any text.",
      ),
      field(
        "Priority",
        input("priority", { type: "number", value: String(policy?.priority ?? 0) }),
        "The highest wins.",
      ),
    ),
    field("Settings", textArea("settings", 5, settings), "One a line, with the keys of a queue's Settings tab."),
  ];
  ask(
    { title: policy ? ["Edit ", name(policy.name)] : "New policy", content, verb: "Save" },
    async (fields, agreed) => {
      const route = path`/policies/${policy?.name ?? fields("name")}`;
      const settings = nest(Object.entries(pairsOf(fields("settings"))));
      const keys = { pattern: fields("pattern"), priority: Number(fields("priority")), settings };
      /** @type {Policy} */
      const saved = await save(route, { keys, isNew: !policy }, agreed);
      return `Saved ${saved.name}. It applies to ${plural(saved.queues, "queue")}.`;
    },
  );
}
