// The pair of charts, rates and backlog, for the broker, a queue or a group.

/** @import { Sample } from "../core/history.js" */
/** @import { Group, Queue, Status } from "../core/model.js" */

import { h } from "../core/dom.js";
import { count, rate } from "../core/format.js";
import { KEPT_SECONDS, levels, rates, record } from "../core/history.js";
import { here } from "../core/place.js";
import { redraw } from "../core/view.js";
import { chart } from "./chart.js";
import { chooser } from "./controls.js";
import { panel } from "./panels.js";

/** @typedef {[field: string, label: string, color: number[]][]} Series */

// Each is legible on both backgrounds.
const BLUE = [59, 130, 246];
const GREEN = [22, 163, 116];
const RED = [235, 77, 92];
const AMBER = [217, 135, 20];
const VIOLET = [144, 108, 240];

/** @type {Series} */
const RATES = [
  ["stored", "Stored", BLUE],
  ["delivered_to_group", "Delivered", BLUE],
  ["acknowledged", "Acknowledged", GREEN],
  ["failed", "Failed", AMBER],
  ["dead_lettered", "Dead-lettered", RED],
];
/** @type {Series} */
const LEVELS = [
  ["lag", "Lag", AMBER],
  ["pending", "Pending", VIOLET],
];

let seconds = 60;

/** @type {(subject: string[], values: Record<string, number>) => Sample[]} */
const sample = (subject, values) => record(JSON.stringify([here().vhost, ...subject]), values);

/** @param {Status} status */
export const trafficOfBroker = ({ totals, lag, pending }) => sample([], { ...totals, lag, pending });

/** @param {Queue} queue */
export const trafficOfQueue = ({ name, totals, lag, pending }) => sample([name], { ...totals, lag, pending });

/** @param {Group} group */
export const trafficOfGroup = ({ queue, id, totals, lag, pending }) =>
  sample([queue, id], { ...totals, delivered_to_group: totals.delivered, lag, pending });

/** @param {Sample[]} samples */
export function trafficPanel(samples) {
  /** @type {(series: Series, read: typeof rates) => import("./chart.js").Line[]} */
  const lines = (series, read) =>
    series
      .filter(([field]) => samples.at(-1)?.values[field] !== undefined)
      .map(([field, label, color]) => ({ label, color, points: read(samples, field) }));
  const charts = [
    chart("Messages per second", lines(RATES, rates), rate, seconds),
    chart("Backlog", lines(LEVELS, levels), count, seconds),
  ];
  return panel({ title: "Traffic", tools: spanChooser() }, h("div", { class: "charts" }, charts));
}

function spanChooser() {
  /** @type {import("./controls.js").Options} */
  const spans = [60, 300, KEPT_SECONDS].map((span) => [String(span), `${span / 60} min`]);
  return chooser("Last", spans, String(seconds), (span) => {
    seconds = Number(span);
    redraw();
  });
}
