// Each action reaches the broker, as what the page reads back shows.

import { button, confirm, follow, row, see, seeFigure, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await follow(page, "Connections");
  await confirm(page, "Disconnect worker");
  await row(page, /^worker/).waitFor({ state: "detached" });
  await follow(page, "Sessions");
  await confirm(page, "Delete device");
  await see(page, "No MQTT client has asked to keep its session.");
  await follow(page, "Exchanges");
  await confirm(page, "Unbind orders from events");
  await see(page, "No bindings.");
  await confirm(page, "Delete events");
  await row(page, /^events/).waitFor({ state: "detached" });

  await page.goto("#/queues/orders/dead-letters");
  await confirm(page, "Discard orders:0");
  await page.getByLabel("Select orders:2").check();
  await button(page, "Redrive 1 selected").click();
  await page.getByRole("link", { name: "Dead letters 2" }).waitFor();
  await confirm(page, "Redrive all");
  await see(page, "No dead letters.");

  await follow(page, "Settings");
  await confirm(page, "Change retention.max_messages", { retention: "70" });
  await row(page, /^retention.max_messages.* 70 this queue/).waitFor();
  await confirm(page, "Change retention.max_messages", { retention: "" });
  await row(page, /^retention.max_messages.* not set default/).waitFor();

  await follow(page, "Summary");
  await confirm(page, "New group", { Name: "audit" });
  await follow(page, "audit");
  await page.getByRole("heading", { name: "audit" }).waitFor();
  await seeFigure(page, "Lag", 0);
  await confirm(page, "Delete");
  await follow(page, "billing");
  await page.getByRole("heading", { name: "billing" }).waitFor();
  await seeFigure(page, "Lag", 3);
  await confirm(page, "Seek", { "Move to": "next" });
  await seeFigure(page, "Lag", 0);

  await page.goto("#/queues/orders/publish");
  await page.getByLabel("Body").fill("AP8=");
  await page.getByLabel("Encoding").selectOption("Base64");
  await button(page, "Publish").click();
  await follow(page, "Messages");
  await see(page, "2 B of binary data");
  await confirm(page, "Purge");
  await see(page, "The queue holds no messages.");
  await confirm(page, "Delete");
  await page.goto("#/queues/orders");
  await page.getByRole("alert").getByText("orders").waitFor();
});
