// A change touches only its own key and warns before it drops messages, and a queue shows the settings that it has.

import { api, publish, work } from "./broker.js";
import {
  agree,
  button,
  confirm,
  follow,
  open,
  region,
  row,
  see,
  seeFigure,
  seeOutcome,
  withDashboard,
} from "./browser.js";

await publish("orders", 5);
await api("PUT", "/api/exchanges/%2F/dlx", { type: "fanout", durable: true });
await api("PUT", "/api/queues/%2F/failed", { durable: true });
await api("POST", "/bindings", { source: "dlx", destination: "failed" });
const declared = { "x-queue-type": "quorum", "x-message-ttl": 3_600_000, "x-dead-letter-exchange": "dlx" };
for (const queue of ["legacy", "other"]) {
  await api("PUT", `/api/queues/%2F/${queue}`, { durable: true, arguments: declared });
  await publish(queue, 2);
  await work(queue, "reject", 2);
}

await withDashboard(async (page) => {
  await page.goto("#/queues/orders/settings");
  await confirm(page, "Change retention.max_age", { retention: "7d" });
  await confirm(page, "Change retry.multiplier", { retry: "3" });
  await row(page, /^retention.max_age.* 7d this queue/).waitFor();
  await row(page, /^retention.max_messages.* 1000 default/).waitFor();
  await row(page, /^retry.initial_backoff.* 7s default/).waitFor();
  await confirm(page, "Change retention.max_bytes", { retention: "10 GB" });
  await row(page, /^retention.max_bytes.* 10GB this queue/).waitFor();

  const dialog = await open(page, "Change retention.max_messages", { retention: "2" });
  await button(dialog, "Save").dblclick();
  await see(dialog, "this would drop 3 messages");
  await dialog.getByLabel("retention").fill("3");
  await button(dialog, "Save").click();
  await see(dialog, "this would drop 2 messages");
  await publish("orders", 4);
  await page.evaluate(() => Object.assign(performance, { now: () => Date.now() }));
  await button(dialog, "Save anyway").click();
  await see(dialog, "this would drop 6 messages");
  await agree(dialog);
  await seeOutcome(page, "good", "This drops 6 messages");
  await follow(page, "Summary");
  await seeFigure(page, "Messages", 3);

  await confirm(page, "Change limits", { rate_limit: "20/s", "per_key.max_in_flight": "4" });
  await see(region(page, "Limits on deliveries"), "20/s");

  await follow(page, "Overview");
  await see(region(page, "Needs attention"), /"failed" has no consumer, and holds 4 messages. It gets dead letters/);
  await page.goto("#/queues/legacy/groups/default");
  await see(await open(page, "Delete"), "It leaves up to 2 dead letters with no group to go back to.");
  await page.goto("#/queues/failed");
  await see(await open(page, "Delete"), 'where dead letters go, such as those of the queue "legacy"');

  await page.goto("#/queues/legacy");
  for (const fact of ["Typequorum", "Message TTL1h", "Dead letters go todlx", "Delivery limit20"]) {
    await see(region(page, "Set-up"), fact);
  }
  await seeFigure(page, "Dead letters", 2);
  await follow(page, "Settings");
  await row(page, /^message_ttl.* 1h client argument/).waitFor();
  await row(page, /^visibility_timeout/).waitFor({ state: "detached" });
  await page.getByText("Settings that have no effect").click();
  await row(page, /^visibility_timeout.*No effect: plain AMQP consumers/).waitFor();
  await follow(page, "Dead letters 2");
  await see(await open(page, "Redrive all"), "It sends 2 dead letters back");
  await agree(page.getByRole("dialog"));
  await see(page, "Dead letters go to the exchange dlx");
  await page.goto("#/queues/failed");
  await seeFigure(page, "Messages", 2);
});
