// A queue's dead letters with their reasons, to redrive or discard one, some or all.

/** @import { Child } from "../core/markup.js" */
/** @import { Group, Holder, Message, MessagePage, Page, Selection } from "../core/model.js" */
/** @import { FramedQueue } from "../parts/queue-frame.js" */

import { get, path, Refusal } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, visible } from "../core/format.js";
import { may } from "../core/login.js";
import { parameter, setParameters } from "../core/place.js";
import { defineView, redraw } from "../core/view.js";
import { act, actionButton } from "../parts/actions.js";
import { bodyPreview, PREVIEW_BYTES } from "../parts/body.js";
import { chooser } from "../parts/controls.js";
import { Listing } from "../parts/listing.js";
import { heading, listPanel } from "../parts/panels.js";
import { loadHolders, loadQueue, queueFrame } from "../parts/queue-frame.js";
import { askToDiscard, askToRedrive, redrive } from "../parts/redrive.js";
import { table } from "../parts/table.js";
import { badge, groupLink, link, name, none, time } from "../parts/text.js";

/** @typedef {{ queue: string, holder: string, exists: boolean }} Source Whose dead letters, and where they are. */

/** @param {string} queueName */
export function deadLetters(queueName) {
  /** @type {Listing<MessagePage>} */
  const listing = new Listing(path`/queues/${queueName}/dead-letters`);
  /** @type {Set<number>} */
  const ticked = new Set();
  let tickedIn = "";
  return defineView({
    title: `Dead letters of ${queueName}`,
    section: "queues",
    async load() {
      const group = parameter("group");
      const [frame, { holders }] = await Promise.all([loadFrame(queueName), loadHolders(queueName, group)]);
      const holder = parameter("in") || (holders.find((it) => it.dead_letters > 0)?.name ?? `${queueName}.dlq`);
      return {
        frame,
        holders,
        holder,
        group,
        page: await listing.load({ group, in: holder, max_body: PREVIEW_BYTES }),
      };
    },
    render({ frame, holders, holder, group, page }) {
      // Only what can be seen is acted on.
      const offsets = page.items.map((letter) => letter.offset);
      for (const offset of ticked) if (holder !== tickedIn || !offsets.includes(offset)) ticked.delete(offset);
      tickedIn = holder;
      const source = { queue: queueName, holder, exists: frame !== null };
      const tools = [
        may.change() && h("label", { class: "chooser" }, tickBox(ticked, offsets, "Select page"), "Select page"),
        groupChooser(frame?.groups ?? [], group),
        holderChooser(holders, holder),
        h(
          "div",
          { class: "actions" },
          ticked.size > 0 ? forSome(source, [...ticked]) : forAll(source, group, page.total),
        ),
      ];
      const list = listPanel(
        "Dead letters",
        tools,
        letterTable(source, page, ticked, whyNone(frame?.queue, group)),
        listing.pager(page),
      );
      if (frame) return queueFrame(frame.queue, "dead-letters", keptNotice(frame.queue), list);
      const orphaned = h(
        "p",
        { class: "notice warn" },
        "The queue has been deleted, so its dead letters cannot go back.",
      );
      return [heading({ trail: [link("Queues", ["queues"])], title: name(queueName) }), orphaned, list];
    },
  });
}

/**
 * Null for a queue that has been deleted, which may have left dead letters behind.
 * @param {string} name
 */
async function loadFrame(name) {
  try {
    /** @type {[FramedQueue, Page<Group>]} */
    const [queue, groups] = await Promise.all([loadQueue(name), get(path`/queues/${name}/groups`)]);
    return { queue, groups: groups.items };
  } catch (error) {
    if (error instanceof Refusal && error.code === "no-such-queue") return null;
    throw error;
  }
}

/** @type {(queue: FramedQueue | undefined, group: string) => Child} */
function whyNone(queue, group) {
  if (group) return "No dead letters of this group.";
  if (!queue || queue.dead_letter_exchange === null) return "No dead letters.";
  const exchange = queue.dead_letter_exchange
    ? ["the exchange ", name(queue.dead_letter_exchange)]
    : "the default exchange";
  return [
    "Dead letters go to ",
    exchange,
    queue.letters > 0 ? ". This queue has none of them." : ". No queue behind it has any now.",
  ];
}

/** @param {FramedQueue} queue */
function keptNotice({ name, kept_dead_letters: kept }) {
  const discard = () => askToDiscard(name, { all: true, kept: true }, "the kept dead letters");
  const text = `The queue itself keeps ${plural(kept, "dead letter")}, until its dead-letter exchange has a route with room.`;
  return (
    kept > 0 && h("p", { class: "notice warn" }, text, actionButton("Discard the kept", discard, { kind: "danger" }))
  );
}

/** @type {(groups: Group[], chosen: string) => Child} */
function groupChooser(groups, chosen) {
  const ids = new Set(["", ...groups.map((group) => group.id), chosen]);
  /** @type {import("../parts/controls.js").Options} */
  const options = [...ids].map((id) => [id, id ? visible(id) : "any group"]);
  return chooser("Failed by", options, chosen, (group) => setParameters({ group }));
}

/** @type {(holders: Holder[], chosen: string) => Child} */
function holderChooser(holders, chosen) {
  /** @type {import("../parts/controls.js").Options} */
  const options = holders.map((holder) => [holder.name, `${visible(holder.name)} (${count(holder.dead_letters)})`]);
  const isBehindExchange = holders.some((holder) => holder.name !== chosen) || !chosen.endsWith(".dlq");
  return isBehindExchange && chooser("In the queue", options, chosen, (holder) => setParameters({ in: holder }));
}

/** @type {(source: Source, offsets: number[]) => Child} */
function forSome({ queue, holder, exists }, offsets) {
  const [some, selection] = [`${count(offsets.length)} selected`, { offsets, in: holder }];
  return [
    exists && actionButton(`Redrive ${some}`, () => act(() => redrive(queue, selection)), { kind: "primary" }),
    actionButton(`Discard ${some}`, () => askToDiscard(queue, selection, "the selected dead letters"), {
      kind: "danger",
    }),
  ];
}

/** @type {(source: Source, group: string, total: number) => Child} */
function forAll({ queue, holder, exists }, group, total) {
  /** @type {Selection} */
  const selection = { all: true, group: group || undefined, in: holder };
  const [subject, off] = [["all dead letters of ", name(group || queue)], total === 0];
  return [
    exists && actionButton("Redrive all", () => askToRedrive(queue, selection, subject), { kind: "primary", off }),
    actionButton("Discard all", () => askToDiscard(queue, selection, subject), { kind: "danger", off }),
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

/** @type {(source: Source, page: MessagePage, ticked: Set<number>, ifEmpty: Child) => Child} */
function letterTable({ queue, holder, exists }, { items }, ticked, ifEmpty) {
  /** A dead letter is known by the id that its consumer saw. */
  const idOf = (/** @type {Message} */ { dead_letter, message_id }) =>
    typeof dead_letter?.offset === "number" ? `${dead_letter.queue}:${dead_letter.offset}` : message_id;
  const summary = (/** @type {Message} */ letter) => [
    link(name(idOf(letter)), ["queues", holder, "messages", letter.offset]),
    h("div", {}, bodyPreview(letter)),
  ];
  const buttons = (/** @type {Message} */ letter) => {
    const [selection, id] = [{ offsets: [letter.offset], in: holder }, idOf(letter)];
    return [
      exists && actionButton("Redrive", () => act(() => redrive(queue, selection)), { label: `Redrive ${id}` }),
      actionButton("Discard", () => askToDiscard(queue, selection, name(id)), {
        kind: "danger",
        label: `Discard ${id}`,
      }),
    ];
  };
  return table(items, {
    key: (letter) => letter.message_id,
    ifEmpty,
    columns: [
      ["Select", (letter) => may.change() && tickBox(ticked, [letter.offset], `Select ${idOf(letter)}`), "check"],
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
