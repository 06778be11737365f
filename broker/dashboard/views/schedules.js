// Schedules, which store a job at each tick.

/** @import { Page, Schedule } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { field, given, input, pairsOf, pairsText, sideBySide, textArea } from "../parts/controls.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing } from "../parts/listing.js";
import { nameField, nameWithOwner, save } from "../parts/named.js";
import { heading, panel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { badge, code, muted, name, none, queueLink, time } from "../parts/text.js";

export function schedules() {
  /** @type {Listing<Page<Schedule>>} */
  const listing = new Listing("/schedules");
  return defineView({
    title: "Schedules",
    section: "schedules",
    load: () => listing.load(),
    render: (page) => [
      heading({ title: "Schedules", actions: actionButton("New schedule", () => edit(), { kind: "primary" }) }),
      panel({ title: "Schedules" }, scheduleTable(page.items), listing.pager(page)),
    ],
  });
}

/** @param {Schedule[]} rows */
function scheduleTable(rows) {
  const title = (/** @type {Schedule} */ schedule) => [
    nameWithOwner(schedule),
    schedule.last_error && h("div", {}, badge("bad", "refused"), " ", name(schedule.last_error)),
  ];
  return table(rows, {
    key: (schedule) => schedule.name,
    ifEmpty: "No schedules. One stores a job in a queue at each tick of a cron expression.",
    columns: [
      ["Schedule", title, "wide"],
      ["When", ({ cron, timezone }) => [code(cron), " ", muted(timezone)], "long"],
      ["Queue", ({ queue }) => queueLink(queue)],
      ["Last job", ({ last_tick }) => (last_tick ? time(last_tick) : none()), "number"],
      ["Next job", ({ next_tick }) => (next_tick ? time(next_tick) : none()), "number"],
      ["Actions", buttons, "buttons"],
    ],
  });
}

/** @param {Schedule} schedule */
function buttons(schedule) {
  const remove = () =>
    confirmThen("Delete", name(schedule.name), "It stores no more jobs. Those in the queue stay.", async () => {
      await send("DELETE", path`/schedules/${schedule.name}`);
      return `Deleted ${schedule.name}.`;
    });
  return [
    actionButton("Edit", () => edit(schedule), { label: `Edit ${schedule.name}` }),
    actionButton("Delete", remove, { kind: "danger", label: `Delete ${schedule.name}` }),
  ];
}

/** @param {Schedule} [schedule] */
function edit(schedule) {
  const timezone = schedule?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  const content = [
    nameField(schedule),
    sideBySide(
      field("Cron", input("cron", { required: true, value: schedule?.cron }), "Minute, hour, day, month and weekday."),
      field("Time zone", input("timezone", { value: timezone })),
    ),
    sideBySide(
      field("Queue", input("queue", { required: true, value: schedule?.queue })),
      field("Routing key", input("key", { value: schedule?.key })),
    ),
    field("Body", textArea("body", 3, { value: schedule?.body })),
    field("Content type", input("content_type", { value: schedule?.content_type })),
    field(
      "Headers",
      textArea("headers", 2, { placeholder: "name: value", value: pairsText(Object.entries(schedule?.headers ?? {})) }),
    ),
  ];
  ask(
    { title: schedule ? ["Edit ", name(schedule.name)] : "New schedule", content, verb: "Save" },
    async (fields, agreed) => {
      const route = path`/schedules/${schedule?.name ?? fields("name")}`;
      const headers = agreed.isEdited("headers") ? pairsOf(fields("headers")) : {};
      const keys = given(fields, "cron", "timezone", "queue", "key", "body", "content_type");
      /** @type {Schedule} */
      const saved = await save(route, { keys: { ...keys, headers }, isNew: !schedule }, agreed);
      return `Saved ${saved.name}.`;
    },
  );
}
