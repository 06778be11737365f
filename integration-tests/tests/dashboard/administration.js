// Users, roles, virtual hosts, policies, exchanges, schedules, bridges and topics can be managed from their screens.

import assert from "node:assert/strict";
import { api, publish } from "./broker.js";
import { agree, button, confirm, follow, open, region, row, see, seeOutcome, withDashboard } from "./browser.js";

await publish("orders", 3);
await publish("later", 1, { headers: { delay: "1h" } });

await withDashboard(async (page) => {
  await see(region(page, "Needs attention"), 'The bridge "cloud" is not connected');
  await follow(page, "Show the bridges");
  await row(page, /^cloud .* not connected/).waitFor();

  await follow(page, "Users");
  await confirm(page, "New role", { Name: "worker", Rules: '{"allow": "consume", "queues": ["orders"]}' });
  await confirm(page, "Edit the role worker", { "Admin level": "monitor" });
  await confirm(page, "New user", { Name: "ada", Password: "secret", Roles: "worker" });
  let dialog = await open(page, "Edit ada", { "MQTT client ids": "ada-*" });
  await api("PATCH", "/users/ada", { virtual_hosts: [] });
  await agree(dialog);
  await confirm(page, "Disable ada");
  await row(page, /^ada ?disabled monitor worker/).waitFor();
  const { client_ids, has_password, virtual_hosts } = await api("GET", "/users/ada");
  assert.deepEqual([client_ids, has_password, virtual_hosts], [["ada-*"], true, []]);
  await confirm(page, "Delete ada");
  await confirm(page, "Delete the role worker");
  dialog = await open(page, "Delete operator");
  await button(dialog, "Delete").click();
  await button(dialog, "Delete anyway").waitFor();

  await page.goto("#/virtual-hosts");
  await confirm(page, "New virtual host", { Name: "staging" });
  await api("POST", "/queues/jobs/messages?vhost=staging", { body: "job" });
  dialog = await open(page, "Delete staging");
  await see(dialog, "It destroys 1 message in 1 queue.");
  await agree(dialog);
  await row(page, /^staging/).waitFor({ state: "detached" });

  await follow(page, "Policies");
  dialog = await open(page, "New policy", {
    Name: "short",
    Pattern: "ord*",
    Settings: "retention.max_messages: 1\noverflow: drop-oldest",
  });
  await button(dialog, "Save").click();
  await see(dialog, "this would drop 2 messages");
  await agree(dialog);
  await seeOutcome(page, "good", "It applies to 1 queue.");
  await confirm(page, "Edit short", { Priority: "5" });
  await row(page, /^short ord\* .*retention.max_messages: 1 5 1/).waitFor();
  await confirm(page, "Edit short", { Settings: 'dead_letter_exchange: ""\ndead_letter_routing_key: later' });
  await see(page, 'dead_letter_exchange: ""');
  await confirm(page, "Edit short", { Priority: "6" });
  assert.equal((await api("GET", "/policies/short")).settings.dead_letter_exchange, "");
  await confirm(page, "Delete short");

  await follow(page, "Exchanges");
  await confirm(page, "New exchange", { Name: "events", Type: "headers" });
  await confirm(page, "New binding", {
    "From the exchange": "events",
    Named: "orders",
    Arguments: "region: eu\nlevel: 2",
  });
  await row(page, /^events orders .*\{"level":2,"region":"eu"\}/).waitFor();

  await follow(page, "Schedules");
  await confirm(page, "New schedule", { Name: "nightly", Cron: "0 3 * * *", Queue: "reports", Headers: "kind: full" });
  dialog = await open(page, "New schedule", { Name: "nightly", Cron: "* * * * *", Queue: "other" });
  await button(dialog, "Save").click();
  await see(dialog, "That name is taken.");
  await page.keyboard.press("Escape");
  assert.deepEqual((await api("GET", "/schedules/nightly")).headers, { kind: "full" });
  dialog = await open(page, "Edit nightly", { Cron: "0 4 * * *" });
  const job = { queue: "reports", body: "a\r\nb", headers: { "x:y": " v" } };
  await api("PUT", "/schedules/nightly", { cron: "0 3 * * *", ...job });
  await agree(dialog);
  await row(page, /^nightly 0 4 .* reports/).waitFor();
  const { queue, body, headers } = await api("GET", "/schedules/nightly");
  assert.deepEqual({ queue, body, headers }, job);
  await confirm(page, "Delete nightly");

  await page.goto("#/queues/later/messages/0");
  await button(page, "Make due").click();
  await seeOutcome(page, "good", "later:0 is due now.");
  assert.equal((await api("GET", "/queues/later")).delayed, 0);
  dialog = await open(page, "Cancel the job");
  await see(dialog, "It destroys 1 message.");
  await agree(dialog);
  await seeOutcome(page, "good", "Cancelled later:0.");

  await follow(page, "Topics");
  await page.getByLabel("Topic filter").fill("sensors/#/heat");
  await button(page, "Watch").click();
  await see(page, "bad filter");
  await page.getByLabel("Topic filter").fill("sensors/+");
  await button(page, "Watch").click();
  await see(page, "Nothing has been published yet.");
  await confirm(page, "Publish", { Topic: "sensors/door", Body: "open" });
  await seeOutcome(page, "warn", "Nobody subscribes to sensors/door");
  await see(region(page, "Live"), "sensors/door");
  await api("POST", "/topics/messages", { topic: "sensors/heat", body: "21.5", retain: true });
  await see(region(page, "Retained messages"), "21.5");
  await confirm(page, "Remove sensors/heat");
  await see(page, "No retained message matches.");
});
