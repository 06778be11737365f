// What the overview shows until there is a queue.

/** @import { Status } from "../core/model.js" */

import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { here } from "../core/place.js";
import { button } from "../parts/controls.js";
import { act } from "../parts/feedback.js";
import { link } from "../parts/text.js";

/** @param {Status} status */
export function welcome(status) {
  const { vhost } = here();
  const publishHere = link("publish a message from here", ["publish"]);
  const advice =
    vhost === "/"
      ? [
          h("p", {}, "Start a worker and give it a job. This page changes as soon as you do."),
          h("ol", {}, commands(status)),
          h("p", {}, "Or ", publishHere, "."),
        ]
      : h("p", {}, `Connect an AMQP client to the virtual host ${visible(vhost)}, or `, publishHere, ".");
  return h("section", { class: "welcome" }, h("h1", {}, "No queues yet"), advice);
}

/** @param {Status} status */
function commands({ listeners }) {
  const port = listeners.mqtt?.[0]?.split(":").at(-1);
  const host = location.hostname === "localhost" ? "" : `-h ${location.hostname.replace(/[[\]]/g, "")} `;
  const options = "-D subscribe user-property consumer-group workers -D subscribe user-property ack-mode auto";
  return [
    step("Start a worker", `mosquitto_sub ${host}-p ${port} -t '$queue/orders/#' -q 1 \\\n  ${options}`),
    step("In another terminal, publish a job", `mosquitto_pub ${host}-p ${port} -t '$queue/orders' -q 1 -m 'order 1'`),
  ];
}

/** @type {(title: string, command: string) => import("../core/markup.js").Child} */
function step(title, command) {
  const copy = () => act(() => navigator.clipboard.writeText(command).then(() => "Copied."));
  // Browsers offer the clipboard only to pages from loopback or HTTPS.
  const copyButton = isSecureContext && button("Copy", copy, { label: `Copy: ${title}` });
  return h("li", { class: "panel" }, h("header", {}, h("h2", {}, title), copyButton), h("pre", {}, command));
}
