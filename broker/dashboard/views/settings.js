// A queue's settings, where each comes from, and a way to change those that the configuration file leaves open.

/** @import { QueueDetail } from "../core/model.js" */

import { h } from "../core/dom.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { changeSettings, isConfigured } from "../parts/change-settings.js";
import { panel } from "../parts/panels.js";
import { loadQueue, queueFrame } from "../parts/queue-frame.js";
import { flatten, MEANINGS } from "../parts/settings.js";
import { table } from "../parts/table.js";
import { badge, muted, name } from "../parts/text.js";

const SOURCES = { argument: "client argument", file: "config file" };

/** @param {string} queueName */
export function settings(queueName) {
  return defineView({
    title: `Settings of ${queueName}`,
    section: "queues",
    load: () => loadQueue(queueName),
    render(queue) {
      const keys = [...new Set([...Object.keys(MEANINGS), ...flatten(queue.settings).map(([key]) => key)])];
      const [inEffect, idle] = [
        keys.filter((key) => !queue.without_effect[key]),
        keys.filter((key) => queue.without_effect[key]),
      ];
      const rest = h(
        "details",
        { class: "panel" },
        h("summary", {}, "Settings that have no effect on this queue"),
        settingTable(queue, idle),
      );
      return queueFrame(
        queue,
        "settings",
        panel({ title: "Settings" }, settingTable(queue, inEffect)),
        idle.length > 0 && rest,
      );
    },
  });
}

/** @type {(queue: QueueDetail, keys: string[]) => import("../core/markup.js").Child} */
function settingTable(queue, keys) {
  const values = new Map(flatten(queue.settings));
  const meaning = (/** @type {string} */ key) => {
    const reason = queue.without_effect[key];
    return [h("code", {}, key), h("div", { class: "muted" }, MEANINGS[key], reason && ` No effect: ${reason}.`)];
  };
  const source = (/** @type {string} */ key) => {
    const setting = queue.sources.find((each) => each.key === key);
    if (!setting || setting.source === "default") return muted("default");
    if (setting.source === "policy") return [badge("plain", "policy"), " ", name(setting.policy ?? "")];
    return setting.source === "api" ? badge("info", "this queue") : badge("plain", SOURCES[setting.source]);
  };
  const changeButton = (/** @type {string} */ key) =>
    !isConfigured(queue, key) &&
    actionButton("Change", () => changeSettings(queue, "Change a setting", [key]), { label: `Change ${key}` });
  return table(keys, {
    key: (key) => key,
    ifEmpty: null,
    columns: [
      ["Setting", meaning, "wide"],
      ["Value", (key) => (values.has(key) ? name(values.get(key) ?? "") : muted("not set"))],
      ["Set by", source],
      ["Actions", changeButton, "buttons"],
    ],
  });
}
