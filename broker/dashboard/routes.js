// Which view each address shows, and to whom.

/** @import { View } from "./core/view.js" */

import { Refusal } from "./core/api.js";
import { may } from "./core/login.js";
import { bridges } from "./views/bridges.js";
import { cluster } from "./views/cluster.js";
import { connections } from "./views/connections.js";
import { deadLetters } from "./views/dead-letters.js";
import { exchanges } from "./views/exchanges.js";
import { group } from "./views/group.js";
import { groups } from "./views/groups.js";
import { message } from "./views/message.js";
import { messages } from "./views/messages.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { publish, publishTo } from "./views/publish.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { schedules } from "./views/schedules.js";
import { sessions } from "./views/sessions.js";
import { settings } from "./views/settings.js";
import { topics } from "./views/topics.js";
import { users } from "./views/users.js";
import { virtualHosts } from "./views/virtual-hosts.js";

/**
 * A `*` stands for a name, which the view is given.
 * @type {[route: string, open: (first: string, second: string) => View<unknown>, isAllowed?: () => boolean][]}
 */
const ROUTES = [
  ["", overview],
  ["sign-in", overview],
  ["queues", queues],
  ["queues/*", queue],
  ["queues/*/groups/*", group],
  ["queues/*/messages", messages, may.readMessages],
  ["queues/*/messages/*", message, may.readMessages],
  ["queues/*/dead-letters", deadLetters, may.readMessages],
  ["queues/*/publish", publishTo, may.change],
  ["queues/*/settings", settings],
  ["groups", groups],
  ["schedules", schedules],
  ["exchanges", exchanges],
  ["topics", topics],
  ["publish", publish, may.change],
  ["connections", connections],
  ["sessions", sessions],
  ["bridges", bridges],
  ["policies", policies],
  ["users", users],
  ["virtual-hosts", virtualHosts],
  ["cluster", cluster],
];

/**
 * @param {string[]} path
 * @returns {View<unknown>}
 */
export function viewAt(path) {
  for (const [route, open, isAllowed = may.look] of ROUTES) {
    const pattern = route.split("/");
    if (pattern.length === path.length && pattern.every((part, at) => part === "*" || part === path[at])) {
      const [first = "", second = ""] = path.filter((_, at) => pattern[at] === "*");
      return isAllowed()
        ? open(first, second)
        : refused("Not allowed", 403, "Your admin level does not allow this page.");
    }
  }
  return refused("Not found", 404, "The dashboard has no such page.");
}

/** @type {(title: string, status: number, message: string) => View<unknown>} */
function refused(title, status, message) {
  return { title, section: "none", load: () => Promise.reject(new Refusal(status, message)), render: () => null };
}
