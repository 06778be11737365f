// What the page knows after a restart: when a backlog began, and which client a question was about.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { api, ask, createGroup, createQueue, publish } from "./broker.js";
import { follow, open, region, row, see, withDashboard } from "./browser.js";
import { startProxy } from "./proxy.js";

/** @param {string} id Of one letter. */
async function mqttClient(id) {
  const { listeners } = await api("GET", "/status");
  const socket = connect(Number(listeners.mqtt[0].split(":")[1]), "127.0.0.1").on("error", () => {});
  socket.write(`\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01${id}`);
  await once(socket, "data");
  return socket.unref();
}

await createQueue("orders");
await createGroup("orders", "billing");
const began = Date.now();
await publish("orders", 7);
await ask("restart");

await withDashboard(
  async (page) => {
    await page.goto("#/queues/orders?range=5m");
    const since = await region(page, "Traffic").locator("header time").getAttribute("datetime");
    assert.ok(Math.abs(Date.parse(since ?? "") - began) < 2000, `${since} is not ${new Date(began).toISOString()}`);
    const backlog = page.getByRole("figure", { name: "Backlog" });
    await see(backlog, "Lag 7");
    assert.match((await backlog.locator("[data-line=Lag]").getAttribute("d")) ?? "", /^M[\d.]+ \d/);
    await backlog.getByRole("slider").hover();
    await backlog.locator("time").waitFor();
    await page.mouse.move(0, 0);
    await backlog.locator("time").waitFor({ state: "detached" });
    await backlog.getByRole("slider").press("Home");
    await backlog.locator("[aria-valuenow='0']").waitFor();
    await page.getByLabel("Last").selectOption("week");
    await see(backlog, "Lag 7");

    await follow(page, "Connections");
    await mqttClient("a");
    const dialog = await open(page, "Disconnect a");
    await ask("restart");
    await mqttClient("b");
    await dialog.getByRole("button", { name: "Disconnect" }).click();
    await see(dialog, "no connection");
    await page.keyboard.press("Escape");
    await row(page, /^b /).waitFor();
  },
  { baseURL: await startProxy() },
);
