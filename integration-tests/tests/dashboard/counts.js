// The counts on the page are right and fresh, before an action and after it, and nothing wrong goes unlisted.

import assert from "node:assert/strict";
import { api, ask, createGroup, publish, withDeadLetters, work } from "./broker.js";
import { agree, button, follow, open, region, row, see, seeFigure, seeOutcome, withDashboard } from "./browser.js";
import { startProxy } from "./proxy.js";

await withDeadLetters("orders", 3);
await createGroup("orders", "audit");
await api("POST", "/queues", { name: "log", type: "stream" });
await createGroup("log", "europe", { filter: "eu/#" });
await publish("log", 2, { key: "eu/paris" });
await publish("log", 5, { key: "us/boston" });
await publish("mail", 2, { key: "us/boston" });
await createGroup("mail", "europe", { filter: "eu/#" });
await api("POST", "/exchanges", { name: "events", auto_delete: true });
await api("POST", "/bindings", { source: "events", destination: "orders", routing_key: "order.placed" });
assert.equal((await api("GET", "/queues/log")).lag, 2);
await ask("restart");

await withDashboard(
  async (page) => {
    const attention = region(page, "Needs attention");
    await see(attention, 'The queue "mail" holds 2 messages that none of its groups will take.');
    await row(page, /^europe@eu\/# log .* 2 /).waitFor();
    await page.goto("#/queues/orders/groups/default");
    await seeFigure(page, "Dead letters", 3);
    await page.goto("#/queues/orders/dead-letters?group=audit");
    await see(page, "No dead letters of this group.");
    assert.equal(await button(page, "Redrive all").isEnabled(), false);

    await page.getByLabel("Failed by").selectOption("any group");
    let dialog = await open(page, "Discard orders:0");
    await see(dialog, "It destroys 1 dead letter.");
    await api("POST", "/queues/orders/dead-letters/redrive", { offsets: [0] });
    await see(dialog, "It destroys 0 dead letters.");
    await agree(dialog);
    await seeOutcome(page, "warn", "Nothing was left to discard.");

    dialog = await open(page, "Redrive all");
    await see(dialog, "It sends 2 dead letters back");
    await work("orders", "reject");
    await see(dialog, "It sends 3 dead letters back");
    await page.keyboard.press("Escape");

    await follow(page, "Publish");
    await page.getByLabel("Queue").fill("orders");
    await page.getByLabel("Headers").fill("dedup-id: once");
    await button(page, "Publish").click();
    await seeOutcome(page, "good", "Published to orders as orders:4.");
    await button(page, "Publish").click();
    await seeOutcome(page, "warn", "Not stored: it repeats the dedup-id of orders:4.");

    await follow(page, "Exchanges");
    dialog = await open(page, "Unbind orders from events");
    await see(dialog, 'by the key "order.placed"');
    await see(dialog, 'It deletes the auto-delete exchange "events"');
    await page.goto("#/queues/orders");
    dialog = await open(page, "Purge");
    await see(dialog, "It destroys 1 message.");
    await publish("orders", 2);
    await see(dialog, "It destroys 3 messages.");
    await page.keyboard.press("Escape");
    dialog = await open(page, "Delete");
    for (const effect of ['the groups "audit", "default"', "It removes 1 binding", "It leaves 3 dead letters"])
      await see(dialog, effect);
    await agree(dialog);
    await seeOutcome(page, "good", "Deleted orders and 3 messages.");

    await follow(page, "Overview");
    await seeFigure(page, "Dead letters", 3);
    await see(attention, 'The queue "orders" has 3 dead letters.');
    await follow(page, "Show the dead letters");
    await see(page, "The queue has been deleted");
    await agree(await open(page, "Discard all"));
    await seeOutcome(page, "good", "Discarded 3 dead letters.");
  },
  { baseURL: await startProxy() },
);
