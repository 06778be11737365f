// What the overview shows until there is a queue.

/** @import { Status } from "../core/model.js" */

import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { login, may } from "../core/login.js";
import { here } from "../core/place.js";
import { act } from "../parts/actions.js";
import { button } from "../parts/controls.js";
import { link } from "../parts/text.js";

/** @param {Status} status */
export function welcome(status) {
  const [{ vhost }, address] = [here(), status.listeners.mqtt?.[0]];
  const publishHere = may.change() && h("p", {}, "Or ", link("publish a message from here", ["publish"]), ".");
  const advice =
    vhost === "/" && address
      ? [
          h("p", {}, "Start a worker and give it a job. This page changes as soon as you do."),
          login?.user && h("p", {}, "Set WEIR_PASSWORD to your password first."),
          h("ol", {}, commands(address)),
        ]
      : h("p", {}, `A queue appears when a client first uses it in the virtual host ${visible(vhost)}.`);
  return h("section", { class: "welcome" }, h("h1", {}, "No queues yet"), advice, publishHere);
}

/** @param {string} text */
const shellWord = (text) => (/^[\w.@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** @param {string} address */
function commands(address) {
  const host = location.hostname === "localhost" ? "" : `-h ${location.hostname.replace(/[[\]]/g, "")} `;
  const user = login?.user ? ` -u ${shellWord(login.user)} -P "$WEIR_PASSWORD"` : "";
  const broker = `${host}-p ${address.split(":").at(-1)}${user}`;
  const options = "-D subscribe user-property consumer-group workers -D subscribe user-property ack-mode auto";
  return [
    step("Start a worker", `mosquitto_sub ${broker} -t '$queue/orders/#' -q 1 \\\n  ${options}`),
    step("In another terminal, publish a job", `mosquitto_pub ${broker} -t '$queue/orders' -q 1 -m 'order 1'`),
  ];
}

/** @type {(title: string, command: string) => import("../core/markup.js").Child} */
function step(title, command) {
  const copy = () => act(() => navigator.clipboard.writeText(command).then(() => "Copied."));
  // Browsers offer the clipboard only to pages from loopback or HTTPS.
  const copyButton = isSecureContext && button("Copy", copy, { label: `Copy: ${title}` });
  return h("li", { class: "panel" }, h("header", {}, h("h2", {}, title), copyButton), h("pre", {}, command));
}
