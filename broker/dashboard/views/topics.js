// Ordinary MQTT topics: what is being published now, and the retained messages.

/** @import { LiveTopics, TopicMessage } from "../core/model.js" */
/** @import { Column } from "../parts/table.js" */

import { get, Refusal, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, localTime, size, visible } from "../core/format.js";
import { parameter, setParameters } from "../core/place.js";
import { defineView, refresh } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { bodyPreview, ENCODINGS } from "../parts/body.js";
import { button, checkBox, field, form, input, select, textArea } from "../parts/controls.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing } from "../parts/listing.js";
import { facts, heading, panel } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { badge, code, muted, name, time } from "../parts/text.js";

const BODY_BYTES = 2048;
const SHOWN_LIVE = 20;

export function topics() {
  /** @type {Listing<{ items: TopicMessage[], next: string | null }>} */
  const listing = new Listing("/topics/retained");
  /** @type {LiveTopics | undefined} What stays on show while the list is frozen. */
  let frozen;
  async function load() {
    const query = { filter: parameter("filter"), max_body: BODY_BYTES, vhost: "/" };
    /** @type {Promise<LiveTopics>} */
    const live = get("/topics/live", query);
    return Promise.all([live, listing.load(query)]);
  }
  /** @param {LiveTopics} live */
  function livePanel(live) {
    const { since, matched, items } = frozen ?? live;
    const toggle = () => {
      frozen = frozen ? undefined : live;
      refresh();
    };
    const tools = [
      muted(`${count(matched)} since ${localTime(Date.parse(since))}`),
      button(frozen ? "Go on" : "Freeze", toggle),
    ];
    const rows = messageTable(frozen ? items : items.slice(0, SHOWN_LIVE), "Nothing has been published yet.", []);
    return panel({ title: "Live", tools }, rows);
  }
  /** @param {import("../parts/controls.js").Fields} fields */
  function watch(fields) {
    frozen = undefined;
    setParameters({ filter: fields("filter") });
  }
  return defineView({
    title: "Topics",
    section: "topics",
    // A bad filter must leave the box in which to mend it.
    load: () =>
      load().catch((error) =>
        error instanceof Refusal && [400, 409].includes(error.status) ? error : Promise.reject(error),
      ),
    render(data) {
      const box = input("filter", { placeholder: "#", "aria-label": "Topic filter", value: parameter("filter") });
      const filter = form(watch, { class: "actions" }, box, h("button", {}, "Watch"));
      const head = heading({
        title: "Topics",
        actions: [filter, actionButton("Publish", publish, { kind: "primary" })],
      });
      if (data instanceof Refusal) return [head, h("p", { class: "notice bad", role: "alert" }, visible(data.message))];
      const [live, retained] = data;
      const rows = messageTable(retained.items, "No retained message matches.", [["Actions", removeButton, "buttons"]]);
      return [head, livePanel(live), panel({ title: "Retained messages" }, rows, listing.pager(retained))];
    },
  });
}

/** @type {(messages: TopicMessage[], ifEmpty: string, more: Column<TopicMessage>[]) => import("../core/markup.js").Child} */
function messageTable(messages, ifEmpty, more) {
  return table(messages, {
    key: ({ number, topic }) => number ?? topic,
    ifEmpty,
    columns: [
      [
        "Topic",
        ({ topic, retain, number }) => [code(topic), retain && number !== null && badge("plain", "retained")],
        "wide",
      ],
      ["Body", body, "wide"],
      ["QoS", ({ qos }) => String(qos), "number"],
      ["Size", (message) => size(message.size), "number"],
      ["Published", ({ published_at }) => time(published_at), "number"],
      ...more,
    ],
  });
}

/** @param {TopicMessage} message */
function body(message) {
  const { body, encoding, headers } = message;
  if (body.length <= 60 && encoding === "text" && headers.length === 0) return bodyPreview(message);
  const whole = h("pre", { class: "verbatim" }, body, message.truncated && "…");
  const properties = facts(headers.map((header) => [name(header.name), name(header.value)]));
  return h("details", {}, h("summary", {}, bodyPreview(message)), whole, headers.length > 0 && properties);
}

/** @param {TopicMessage} message */
function removeButton({ topic }) {
  const consequence = "It destroys 1 message. New subscribers will not get it, and present ones are not told.";
  const remove = () =>
    confirmThen("Remove", ["the retained message of ", name(topic)], consequence, async () => {
      await send("DELETE", "/topics/retained", undefined, { topic, vhost: "/" });
      return `Removed the retained message of ${topic}.`;
    });
  return actionButton("Remove", remove, { kind: "danger", label: `Remove ${topic}` });
}

function publish() {
  const content = [
    field("Topic", input("topic", { required: true })),
    field("Body", textArea("body", 4)),
    field("Encoding", select(ENCODINGS, { name: "encoding" })),
    checkBox("retain", "Retain it for later subscribers. With an empty body, this removes the retained message"),
  ];
  ask({ title: "Publish to a topic", content, verb: "Publish" }, async (fields) => {
    const message = {
      topic: fields("topic"),
      body: fields("body"),
      encoding: fields("encoding"),
      retain: fields("retain") !== "",
    };
    /** @type {{ routed: boolean }} */
    const { routed } = await send("POST", "/topics/messages", message, { vhost: "/" });
    if (message.retain && message.body === "")
      return `Removed the retained message of ${message.topic}, if it had one.`;
    return routed
      ? `Published to ${message.topic}.`
      : { warning: `Nobody subscribes to ${message.topic}, so nobody got it.` };
  });
}
