// The charts of rates, backlog and waiting time for a virtual host, a queue or a group, from the broker's history.

/** @import { History, HistoryPoint } from "../core/model.js" */
/** @import { Line, Timeline } from "./chart.js" */

import { get } from "../core/api.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { compact, count, duration, localTime, rate } from "../core/format.js";
import { parameter, setParameters } from "../core/place.js";
import { redraw } from "../core/view.js";
import { chart } from "./chart.js";
import { chooser } from "./controls.js";
import { empty, panel } from "./panels.js";
import { muted } from "./text.js";

/** @typedef {[field: Exclude<keyof HistoryPoint, "at">, label: string, color: string]} Series */

// Each is legible on both backgrounds.
const [BLUE, GREEN, RED, AMBER, VIOLET] = ["#3b82f6", "#16a374", "#eb4d5c", "#d98714", "#906cf0"];

/** @type {Series[]} */
const RATES = [
  ["acknowledged", "Acknowledged", GREEN],
  ["failed", "Failed", AMBER],
  ["dead_lettered", "Dead-lettered", RED],
];
/** @type {Series[]} */
const LEVELS = [
  ["lag", "Lag", AMBER],
  ["pending", "Pending", VIOLET],
];
const RANGES = [
  { value: "5m", label: "5 minutes", ms: 300_000 },
  { value: "15m", label: "15 minutes", ms: 900_000 },
  { value: "1h", label: "hour", ms: 3_600_000 },
  { value: "6h", label: "6 hours", ms: 21_600_000 },
  { value: "1d", label: "day", ms: 86_400_000 },
  { value: "7d", label: "week", ms: 604_800_000 },
];
const AGE_STEPS = [1, 5, 15, 60, 300, 900, 3600, 21_600, 86_400].map((seconds) => seconds * 1000);
/** Half of the time between the broker's samples. */
const RELOAD_MS = 2500;

const chosenRange = () => RANGES.find(({ value }) => value === (parameter("range") || "1h")) ?? RANGES[0];

export class Traffic {
  #route;
  #isGroup;
  /** @type {{ range: string, at: number, history: History } | undefined} */
  #latest;
  /** @type {number | undefined} The time of the point that the operator has picked. */
  #picked;

  /** @param {string} route */
  constructor(route, { isGroup = false } = {}) {
    this.#route = route;
    this.#isGroup = isGroup;
  }

  async load() {
    const range = chosenRange()?.value ?? "";
    if (this.#latest?.range !== range || performance.now() - this.#latest.at >= RELOAD_MS) {
      this.#latest = { range, history: await get(this.#route, { range }), at: performance.now() };
    }
    return this.#latest.history;
  }

  /** @param {History} history */
  panel({ step_ms, points }) {
    const { value = "", ms = 0 } = chosenRange() ?? {};
    const options = RANGES.map((range) => /** @type {[string, string]} */ ([range.value, range.label]));
    const timeline = this.#timeline(points, step_ms, ms);
    const tools = [backlogNote(points, timeline), chooser("Last", options, value, (range) => setParameters({ range }))];
    if (points.length === 0)
      return panel({ title: "Traffic", tools }, empty("No traffic has been recorded in this time."));

    /** @type {(...series: Series[]) => Line[]} */
    const lines = (...series) =>
      series.map(([field, label, color]) => ({ label, color, values: points.map((point) => point[field] ?? 0) }));
    const rates = lines(this.#isGroup ? ["delivered", "Delivered", BLUE] : ["stored", "Stored", BLUE], ...RATES);
    const levels = this.#isGroup ? lines(...LEVELS) : lines(["messages", "Messages", BLUE], ...LEVELS);
    const ages = {
      value: duration,
      tick: (/** @type {number} */ age) => duration(age).replace(/ 0.$/, ""),
      steps: AGE_STEPS,
    };
    const charts = [
      chart("Messages per second", rates, { value: rate, tick: compact }, timeline),
      chart("Backlog", levels, { value: count, tick: compact }, timeline),
      chart("Waiting time", lines(["oldest_age_ms", "Oldest message", RED]), ages, timeline),
    ];
    return panel({ title: "Traffic", tools }, h("div", { class: "charts" }, charts));
  }

  /** @type {(points: HistoryPoint[], step: number, length: number) => Timeline} */
  #timeline(points, step, length) {
    const times = points.map((point) => Date.parse(point.at));
    const [to, picked] = [Math.max(times.at(-1) ?? 0, now() - 10_000), times.indexOf(this.#picked ?? 0)];
    const pick = (/** @type {number | undefined} */ index) => {
      this.#picked = times[index ?? -1];
      // A chart that is being removed loses the focus during a redraw.
      requestAnimationFrame(redraw);
    };
    return { from: to - length, to, step, times, picked: picked < 0 ? undefined : picked, pick };
  }
}

/**
 * Says when the last time without a waiting message ended, if messages have waited for a while.
 * @type {(points: HistoryPoint[], timeline: Timeline) => import("../core/markup.js").Child}
 */
function backlogNote(points, { from, step, times }) {
  const first = points.findLastIndex((point) => point.oldest_age_ms === null) + 1;
  if (points.length - first < 2 || (points.at(-1)?.oldest_age_ms ?? 0) < 5000) return null;
  const began = (times[first] ?? 0) - (points[first]?.oldest_age_ms ?? 0);
  const mayBeOlder = first === 0 && (times[0] ?? 0) - from <= 2 * step;
  const time = h("time", { datetime: new Date(began).toISOString() }, localTime(began));
  return muted("Messages have been waiting since ", time, mayBeOlder && " or earlier", ".");
}
