// Signing in and out, directly or through a proxy, and what each kind of user is then offered.

import assert from "node:assert/strict";
import { api, ask, broker, withDeadLetters } from "./broker.js";
import { button, follow, region, see, signIn, withDashboard } from "./browser.js";
import { startProxy } from "./proxy.js";

const { HTTPS_URL, PROXY_CERTIFICATE } = process.env;
const baseURL = HTTPS_URL ?? (await startProxy(PROXY_CERTIFICATE));
await withDeadLetters("orders", 1);

await withDashboard(
  async (page) => {
    const signOut = async () => {
      await button(page, "Sign out").click();
      await page.getByRole("heading", { name: "Sign in" }).waitFor();
    };

    await page.goto("#/queues/orders");
    await signIn(page, "operator", "wrong");
    await see(page, "the user name, password or certificate is wrong");
    await signIn(page, "device");
    await see(page, "This user may not use the dashboard");
    await signIn(page, "operator");
    await page.getByRole("heading", { name: "orders" }).waitFor();
    await see(page.getByRole("banner").first(), "operator");

    const [cookie = assert.fail("no cookie")] = await page.context().cookies();
    assert.deepEqual([cookie.httpOnly, cookie.sameSite, cookie.secure], [true, "Strict", true]);
    assert.equal(cookie.path, `${new URL(baseURL).pathname}api/v1`);
    assert.equal(Math.round((cookie.expires - Date.now() / 1000) / 3600), 12);
    if (!HTTPS_URL) await ask("restart");
    await page.reload();
    await button(page, "Purge").waitFor();
    const copy = { cookie: `weir_login_${new URL(broker.url).port}=${cookie.value}` };
    const statusOfCopy = async () => (await fetch(`${broker.url}/api/v1/status`, { headers: copy })).status;
    assert.equal(await statusOfCopy(), 200);
    await signOut();
    assert.equal(await statusOfCopy(), 401);

    await signIn(page, "reader");
    await follow(page, /^Dead letters/);
    await see(region(page, "Dead letters"), "orders:0");
    assert.deepEqual(await page.getByRole("main").getByRole("button").allInnerTexts(), []);
    assert.equal(await page.getByRole("link", { name: "Publish" }).count(), 0);
    await api("PATCH", "/users/reader", { password: "another" });
    await page.getByRole("heading", { name: "Sign in" }).waitFor();

    await signIn(page, "watcher");
    await see(page, "Your admin level does not allow this page.");
    await follow(page, "Queues");
    await follow(page, "orders");
    await region(page, "Traffic").waitFor();
    assert.deepEqual(await page.locator(".tab").allInnerTexts(), ["Summary", "Settings"]);
    await follow(page, "Overview");
    await signOut();

    await signIn(page, "tenant");
    await see(page, "in the virtual host shop");
    assert.deepEqual(await page.getByLabel("Virtual host").locator("option").allInnerTexts(), ["shop", "test"]);
    await page.getByLabel("Virtual host").selectOption("test");
    await see(page, "in the virtual host test");
    assert.equal(await page.getByRole("link", { name: /^(Users|Sessions|Topics)$/ }).count(), 0);
  },
  { baseURL, user: null },
);
