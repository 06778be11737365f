// Asks the broker what an action on a queue would do.

/** @import { Impact } from "../core/model.js" */

import { get, path } from "../core/api.js";

/** @type {(queue: string, query: Record<string, string | number>) => Promise<Impact>} */
export const impact = (queue, query) => get(path`/queues/${queue}/impact`, query);
