// Which view each address shows.

/** @import { View } from "./core/view.js" */

import { Refusal } from "./core/api.js";
import { cluster } from "./views/cluster.js";
import { connections } from "./views/connections.js";
import { deadLetters } from "./views/dead-letters.js";
import { exchanges } from "./views/exchanges.js";
import { group } from "./views/group.js";
import { groups } from "./views/groups.js";
import { message } from "./views/message.js";
import { messages } from "./views/messages.js";
import { overview } from "./views/overview.js";
import { publish, publishTo } from "./views/publish.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { sessions } from "./views/sessions.js";
import { settings } from "./views/settings.js";

/** A `*` stands for a name, which the view is given. */
const ROUTES = Object.entries({
  "": overview,
  queues,
  "queues/*": queue,
  "queues/*/groups/*": group,
  "queues/*/messages": messages,
  "queues/*/messages/*": message,
  "queues/*/dead-letters": deadLetters,
  "queues/*/publish": publishTo,
  "queues/*/settings": settings,
  groups,
  connections,
  sessions,
  exchanges,
  publish,
  cluster,
});

/**
 * @param {string[]} path
 * @returns {View<unknown>}
 */
export function viewAt(path) {
  for (const [route, open] of ROUTES) {
    const pattern = route.split("/");
    if (pattern.length === path.length && pattern.every((part, at) => part === "*" || part === path[at])) {
      const [first = "", second = ""] = path.filter((_, at) => pattern[at] === "*");
      return open(first, second);
    }
  }
  const load = () => Promise.reject(new Refusal(404, "The dashboard has no such page."));
  return { title: "Not found", section: "none", load, render: () => null };
}
