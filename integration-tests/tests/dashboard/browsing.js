// No list says "none" while there are some, and odd input, odd names and a wrong clock lead nowhere wrong.

import assert from "node:assert/strict";
import { api, createQueue, publish, withDeadLetters } from "./broker.js";
import { button, confirm, follow, row, see, withDashboard } from "./browser.js";

await withDeadLetters("orders", 51);
await publish("mail", 3);
await publish("mail", 60, { headers: { "cancel-id": "newest" } });
for (const name of [".", "..", "  "]) await createQueue(name);
await api("POST", "/exchanges", { name: "events" });

await withDashboard(async (page) => {
  await page.clock.setFixedTime(Date.now() + 5 * 86_400_000);
  await page.goto("#/queues/orders/dead-letters");
  await button(page, "Next").click();
  await button(page, "Redrive orders:50").click();
  await button(page, "Redrive orders:0").waitFor();

  await page.goto("#/queues/mail/messages");
  await confirm(page, "Cancel jobs", { "Cancel id": "newest" });
  await see(page, "Cancelled 60 jobs.");
  await button(page, "Newest").click();
  await page.waitForResponse(/newest=true/);
  await row(page, /^mail:2 .* (\ds|\d\ds|now)/).waitFor();
  assert.doesNotMatch(await row(page, /^mail:2/).innerText(), /\dd /);

  await page.goto("#/queues/mail/messages?from=soon");
  await page.reload();
  await page.getByRole("alert").getByText("soon").waitFor();
  await page.getByLabel("From a local time").fill("2099-01-01T00:00");
  await see(page, "No messages from this position on.");
  await button(page, "Oldest").click();
  await follow(page, "mail:0");
  await confirm(page, "Cancel the job");
  await see(page, "This message was cancelled.");

  for (const name of [".", "..", "␣␣"]) {
    await follow(page, "Queues");
    await follow(page, name);
    await page.getByRole("navigation", { name: "This queue" }).getByText("Publish").click();
    await page.getByLabel("Body").fill("AAEC\r\n/w==\n");
    await page.getByLabel("Encoding").selectOption("Base64");
    await button(page, "Publish").click();
    await follow(page, "Messages");
    await see(page, "4 B of binary data");
    await confirm(page, "Delete");
  }
  assert.equal((await api("GET", "/queues")).total, 3);

  await follow(page, "Exchanges");
  await page.getByRole("searchbox").fill("even");
  await row(page, /^amq\.topic/).waitFor({ state: "detached" });
  await row(page, /^events/).waitFor();
});
