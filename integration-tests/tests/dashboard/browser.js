// Opens the dashboard of the broker at WEIR_URL, and finds things on it as an operator would.

/** @import { Page } from "playwright-core" */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const url = process.env.WEIR_URL ?? assert.fail("the scripts are run by main.rs");

/**
 * Fails if the page throws, breaks its security policy, opens an alert or asks anything of another host.
 * @param {(page: Page) => Promise<void>} script
 */
export async function withDashboard(script) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const httpCredentials = { username: "operator", password: "sesame" };
  const page = await browser.newPage({ baseURL: url, httpCredentials });
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(`error: ${error.stack}`));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("dialog", (alert) => faults.push(`alert: ${alert.message()}`));
  page.on("request", (request) => request.url().startsWith(`${url}/`) || faults.push(`request: ${request.url()}`));
  try {
    await page.goto("/");
    await script(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, page.url(), await page.locator("body").ariaSnapshot());
    throw error;
  } finally {
    await browser.close();
  }
}

/** @type {(page: Page, name: string | RegExp) => import("playwright-core").Locator} */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/** @type {(page: Page, text: string | RegExp) => Promise<void>} */
export const see = (page, text) => page.getByText(text).first().waitFor();

/**
 * Waits for one of the large figures at the top of a page.
 * @type {(page: Page, label: string, value: number) => Promise<void>}
 */
export const seeFigure = (page, label, value) =>
  page.locator(`dt:text-is("${label}") + dd`).getByText(String(value), { exact: true }).waitFor();

/**
 * Presses a button, fills in the dialog that it opens, and agrees.
 * @param {Page} page
 * @param {string} name
 * @param {Record<string, string>} fields
 */
export async function confirm(page, name, fields = {}) {
  await button(page, name).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await dialog.getByRole("button").last().click();
  await dialog.waitFor({ state: "detached" });
}
