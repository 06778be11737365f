// Shows the view that the address names, and keeps it fresh while the tab is visible.

/** @import { Login, Status } from "./core/model.js" */
/** @import { View } from "./core/view.js" */

import { get, Refusal, Unreachable } from "./core/api.js";
import { now, setClock } from "./core/clock.js";
import { byId, patch } from "./core/dom.js";
import { login, setLogin } from "./core/login.js";
import { here } from "./core/place.js";
import { Poller } from "./core/poller.js";
import { closeDialogs } from "./parts/dialog.js";
import { shell } from "./parts/shell.js";
import { viewAt } from "./routes.js";
import { signInPage } from "./views/sign-in.js";

/** @typedef {"login" | "status" | "page"} Subject */

const REFRESH_MS = 1000;
const LOGIN_REFRESH_MS = 10_000;

let place = "";
/** @type {View<unknown>} */
let view;
/** @type {{ data: unknown } | undefined} */
let loaded;
/** @type {Status | undefined} */
let status;
/** @type {Partial<Record<Subject, Error>>} */
let failures = {};
let answeredAt = 0;

/**
 * @template Reply
 * @param {Subject} name
 * @param {number} every
 * @param {() => Promise<Reply>} load
 * @param {(reply: Reply) => void} take
 */
const poller = (name, every, load, take) =>
  new Poller(every, load, (result) => {
    const error = result.status === "rejected" ? result.reason : undefined;
    if (error && !(error instanceof Refusal || error instanceof Unreachable)) throw error;
    failures[name] = error;
    if (result.status === "fulfilled") take(result.value);
    else if (error instanceof Refusal) takeRefusal(name, error);
    else if (!login) setTimeout(() => logins.run(), REFRESH_MS);
    redraw();
  });

const logins = poller("login", LOGIN_REFRESH_MS, () => get("/login"), takeLogin);
const statuses = poller("status", REFRESH_MS, () => get("/status"), takeStatus);
const pages = poller("page", REFRESH_MS, () => view.load(), takePage);

/** @param {Login | null} answer */
function takeLogin(answer) {
  const before = login;
  if (answer) setClock(answer.now);
  setLogin(answer);
  if (JSON.stringify([before?.user, before?.admin]) !== JSON.stringify([login?.user, login?.admin])) {
    // Nothing that one user has loaded may be left for the next.
    closeDialogs();
    [place, status, loaded, failures] = ["", undefined, undefined, {}];
  }
  if (!login) for (const each of [statuses, pages]) each.stop();
  else if (place === "") navigate();
}

/** @param {Status} answer */
function takeStatus(answer) {
  status = answer;
  setClock(answer.now);
}

/** @param {unknown} data */
function takePage(data) {
  [loaded, answeredAt] = [{ data }, now()];
}

/** @type {(name: Subject, refusal: Refusal) => void} */
function takeRefusal(name, refusal) {
  if (name === "login") takeLogin(null);
  else if (refusal.status === 401) logins.run();
  // What was shown is gone, or no longer the user's to see. After an outage it is still the best that is known.
  else if (name === "page") loaded = undefined;
}

function redraw() {
  if (login === null || (login && here().path[0] === "sign-in")) {
    patch(byId("app"), signInPage());
    document.title = "Sign in · Weir";
    return;
  }
  const needed = login ? [failures.page, !view.needsNoLeader && failures.status] : [failures.login];
  const [outage, refusal] = [
    needed.find((it) => it instanceof Unreachable),
    needed.find((it) => it instanceof Refusal),
  ];
  const isReady = loaded && (status || view.needsNoLeader);
  const content = isReady && view.render(loaded?.data, /** @type {Status} */ (status), Boolean(outage));
  patch(byId("app"), shell({ place, section: view?.section, content, status, refusal, outage, answeredAt }));
  document.title = outage ? "Unreachable · Weir" : view ? `${view.title} · Weir` : "Weir";
}

async function refresh() {
  if (!login) return;
  statuses.run();
  await pages.run();
}

function navigate() {
  if (!login) return;
  const { path, vhost } = here();
  const next = JSON.stringify([vhost, path]);
  if (next !== place) {
    const [isFirst, isSameHost] = [place === "", place.startsWith(`[${JSON.stringify(vhost)},`)];
    [place, view, loaded, failures.page, answeredAt] = [next, viewAt(path), undefined, undefined, 0];
    if (!isSameHost) [status, failures.status] = [undefined, undefined];
    redraw();
    // As after a page load, Tab goes on from the top of what is new.
    if (!isFirst) byId("content").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("weir:refresh", (event) => refresh().then(/** @type {CustomEvent} */ (event).detail));
addEventListener("weir:login", () => logins.run());
addEventListener("weir:redraw", redraw);
document.addEventListener("visibilitychange", () => Promise.all([logins.run(), refresh()]));
logins.run();
