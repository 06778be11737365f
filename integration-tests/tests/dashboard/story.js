// Only work that was done is shown as settled, and the page says when the broker no longer knows.

import assert from "node:assert/strict";
import { api, ask, createGroup, createQueue, publish, withDeadLetters, work } from "./broker.js";
import { follow, region, row, see, withDashboard } from "./browser.js";
import { startProxy } from "./proxy.js";

await withDeadLetters("orders", 2);
await createGroup("orders", "europe", { filter: "eu/#" });
await api("POST", "/queues/orders/dead-letters/discard", { offsets: [0] });
await publish("orders", 4);
await api("POST", "/queues/orders/purge?until=3");
await api("POST", "/queues/orders/groups/default/seek", { to: "4" });
await work("orders", "ack", 2);
await api("POST", "/queues/orders/dead-letters/redrive", { offsets: [1] });
await createQueue("failed");
await createQueue("routed", { dead_letter_exchange: "", dead_letter_routing_key: "failed" });
await publish("routed");
await work("routed", "reject");

await withDashboard(
  async (page) => {
    /** @type {(id: string, ...standings: RegExp[]) => Promise<void>} */
    async function find(id, ...standings) {
      await page.getByLabel("Find a message by id").fill(id);
      await page.keyboard.press("Enter");
      await page.getByRole("heading", { name: id }).waitFor();
      for (const standing of standings) await row(page, standing).waitFor();
      const green = await region(page, "In each group").locator(".badge.good").count();
      assert.equal(green, standings.filter((standing) => standing.source.includes("settled")).length);
    }

    await find("orders:0", /^default discarded/, /^europe@eu\/# before-group/);
    await find("orders:2", /^default removed .*purge/, /^europe@eu\/# filtered/);
    await find("orders:3", /^default skipped/);
    await find("orders:4", /^default settled/, /^europe@eu\/# filtered/);
    await find("routed:0", /^default dead .*failed:0/);
    await find("orders:1", /^default redriven .*orders:6/);
    const story = await region(page, "Story").locator("td:first-child").allInnerTexts();
    assert.deepEqual(story, [
      "Stored",
      "Delivered",
      "Rejected",
      "Dead-lettered, now orders.dlq:1",
      "Redriven, now orders:6",
    ]);
    await follow(page, "orders:6");
    await row(page, /^Redriven from orders:1/).waitFor();
    await row(page, /^default waiting/).waitFor();
    await row(page, /^europe@eu\/# not-for-group/).waitFor();

    await ask("restart");
    await find("orders:4", /^default unknown/);
    await see(page, "Nothing is known of what has happened to it.");
  },
  { baseURL: await startProxy() },
);
