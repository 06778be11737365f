// A queue's dead letters with their reasons, to redrive or discard one, some or all.

/** @import { Child } from "../core/markup.js" */
/** @import { Group, Message, MessagePage, Page } from "../core/model.js" */

import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, visible } from "../core/format.js";
import { parameter, setParameter } from "../core/place.js";
import { defineView, redraw } from "../core/view.js";
import { bodyPreview, PREVIEW_BYTES } from "../parts/body.js";
import { button, chooser } from "../parts/controls.js";
import { act, ask } from "../parts/feedback.js";
import { Listing } from "../parts/listing.js";
import { listPanel } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { discard, redrive } from "../parts/redrive.js";
import { table } from "../parts/table.js";
import { badge, groupLink, link, name, none, time } from "../parts/text.js";

/** @param {string} queueName */
export function deadLetters(queueName) {
  /** @type {Listing<MessagePage>} */
  const listing = new Listing(path`/queues/${queueName}/dead-letters`);
  /** @type {() => Promise<Page<Group>>} */
  const loadGroups = () => get(path`/queues/${queueName}/groups`);
  /** @type {Set<number>} */
  const ticked = new Set();
  return defineView({
    title: `Dead letters of ${queueName}`,
    section: "queues",
    async load() {
      const group = parameter("group");
      const letters = listing.load({ group, max_body: PREVIEW_BYTES });
      const [queue, groups, page] = await Promise.all([loadQueue(queueName), loadGroups(), letters]);
      return { queue, groups, page, group };
    },
    render({ queue, groups, page, group }) {
      // Only what can be seen is acted on.
      const offsets = page.items.map((letter) => letter.offset);
      for (const offset of ticked) if (!offsets.includes(offset)) ticked.delete(offset);
      const buttons = ticked.size > 0 ? forSome(queueName, [...ticked]) : forAll(queueName, group, page);
      const tools = [
        h("label", { class: "chooser" }, tickBox(ticked, offsets, "Select page"), "Select page"),
        groupChooser(groups.items, group),
        h("div", { class: "actions" }, buttons),
      ];
      const rows = letterTable(queueName, page, ticked);
      return queueFrame(queue, "dead-letters", listPanel("Dead letters", tools, rows, listing.pager(page)));
    },
  });
}

/** @type {(groups: Group[], chosen: string) => Child} */
function groupChooser(groups, chosen) {
  const ids = new Set(["", ...groups.map((group) => group.id), chosen]);
  /** @type {import("../parts/controls.js").Options} */
  const options = [...ids].map((id) => [id, id ? visible(id) : "any group"]);
  return chooser("Failed by", options, chosen, (id) => setParameter("group", id));
}

/** @type {(queue: string, offsets: number[]) => Child} */
function forSome(queue, offsets) {
  const some = `${count(offsets.length)} selected`;
  const subject = plural(offsets.length, "dead letter");
  return [
    button(`Redrive ${some}`, () => act(() => redrive(queue, { offsets })), { kind: "primary" }),
    button(`Discard ${some}`, () => discard(queue, { offsets }, subject), { kind: "danger" }),
  ];
}

/** @type {(queue: string, group: string, page: MessagePage) => Child} */
function forAll(queue, group, { items, next, total, end }) {
  // `until` spares those that arrive while the question is open.
  const selection = { all: true, group: group || undefined, until: end };
  const subject = group ? ["every dead letter of ", name(group)] : plural(total, "dead letter");
  const content = h("p", {}, "Each goes back to the group that failed it, and to no other.");
  const question = { title: ["Redrive ", subject, "?"], content, verb: "Redrive" };
  const off = total === 0 || (group !== "" && items.length === 0 && next === null);
  return [
    button("Redrive all", () => ask(question, () => redrive(queue, selection)), { kind: "primary", off }),
    button("Discard all", () => discard(queue, selection, subject), { kind: "danger", off }),
  ];
}

/** @type {(ticked: Set<number>, offsets: number[], label: string) => Child} */
function tickBox(ticked, offsets, label) {
  const some = offsets.some((offset) => ticked.has(offset));
  const checked = some && offsets.every((offset) => ticked.has(offset));
  const onchange = () => {
    for (const offset of offsets) ticked[checked ? "delete" : "add"](offset);
    redraw();
  };
  return h("input", { type: "checkbox", "aria-label": label, checked, indeterminate: some && !checked, onchange });
}

/** @type {(queue: string, page: MessagePage, ticked: Set<number>) => Child} */
function letterTable(queue, { items, next, total }, ticked) {
  /** A dead letter is known by the id that its consumer saw. */
  const idOf = (/** @type {Message} */ { dead_letter, message_id }) =>
    typeof dead_letter?.offset === "number" ? `${dead_letter.queue}:${dead_letter.offset}` : message_id;
  const summary = (/** @type {Message} */ letter) => [
    link(name(idOf(letter)), ["queues", `${queue}.dlq`, "messages", letter.offset]),
    h("div", {}, bodyPreview(letter)),
  ];
  const buttons = (/** @type {Message} */ letter) => {
    const [selection, id] = [{ offsets: [letter.offset] }, idOf(letter)];
    return [
      button("Redrive", () => act(() => redrive(queue, selection)), { label: `Redrive ${id}` }),
      button("Discard", () => discard(queue, selection, name(id)), { kind: "danger", label: `Discard ${id}` }),
    ];
  };
  const noneHere = next === null ? "No dead letters here." : "None on this page. The next may have some.";
  return table(items, {
    key: (letter) => letter.offset,
    ifEmpty: total === 0 ? "No dead letters. A message that is rejected, or fails too often, ends up here." : noneHere,
    columns: [
      ["Select", (letter) => tickBox(ticked, [letter.offset], `Select ${idOf(letter)}`), "check"],
      ["Message", summary, "wide"],
      ["Reason", reason, "wide"],
      ["Group", ({ dead_letter }) => (dead_letter?.group ? groupLink(queue, dead_letter.group) : none())],
      ["Failed", (letter) => time(letter.stored_at), "number"],
      ["Actions", buttons, "buttons"],
    ],
  });
}

/** @param {Message} letter */
function reason({ dead_letter }) {
  if (!dead_letter) return none();
  return [badge("bad", name(dead_letter.reason)), h("div", { class: "verbatim clamped" }, dead_letter.detail)];
}
