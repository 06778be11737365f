// Shows the view that the address names, and keeps it fresh while the tab is visible.

/** @import { Status } from "./core/model.js" */
/** @import { View } from "./core/view.js" */

import { get, Refusal, Unreachable } from "./core/api.js";
import { byId, patch } from "./core/dom.js";
import { here } from "./core/place.js";
import { shell } from "./parts/shell.js";
import { trafficOfBroker } from "./parts/traffic.js";
import { viewAt } from "./routes.js";

const REFRESH_MS = 1000;

let place = "";
/** @type {View<unknown>} */
let view;
/** @type {{ data: unknown } | undefined} */
let loaded;
/** @type {Status | undefined} */
let status;
/** @type {Refusal | undefined} */
let refusal;
/** @type {{ cause: Unreachable, since: number } | undefined} */
let outage;
let timer = 0;
let latestRound = 0;

function redraw() {
  const content = loaded && (status || view.needsNoLeader) && view.render(loaded.data, /** @type {Status} */ (status));
  patch(byId("app"), shell({ place, section: view.section, content, status, refusal, outage }));
  document.title = `${outage ? "Unreachable" : view.title} · Weir`;
}

async function refresh() {
  clearTimeout(timer);
  const round = ++latestRound;
  if (document.hidden) return;
  const [broker, page] = await Promise.allSettled([get("/status"), view.load()]);
  if (round !== latestRound) return;
  timer = window.setTimeout(refresh, REFRESH_MS);

  if (broker.status === "fulfilled") {
    status = /** @type {Status} */ (broker.value);
    trafficOfBroker(status);
  }
  if (page.status === "fulfilled") loaded = { data: page.value };
  const needed = view.needsNoLeader ? [page] : [broker, page];
  noteFailure(needed.find((result) => result.status === "rejected")?.reason);
  redraw();
}

/** @param {unknown} error */
function noteFailure(error) {
  outage = error instanceof Unreachable ? { cause: error, since: outage?.since ?? Date.now() } : undefined;
  refusal = error instanceof Refusal ? error : undefined;
  // What was shown is gone. After any other failure it is still the best that is known.
  if (refusal?.status === 404) loaded = undefined;
  if (error && !outage && !refusal) throw error;
}

function navigate() {
  const { path, vhost } = here();
  const next = JSON.stringify([vhost, path]);
  if (next !== place) {
    const isFirst = place === "";
    [place, view, loaded, refusal] = [next, viewAt(path), undefined, undefined];
    redraw();
    // As after a page load, Tab goes on from the top of what is new.
    if (!isFirst) byId("content").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("weir:refresh", refresh);
addEventListener("weir:redraw", redraw);
addEventListener("resize", redraw);
document.addEventListener("visibilitychange", refresh);
navigate();
