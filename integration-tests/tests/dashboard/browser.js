// Opens the dashboard of the broker at WEIR_URL, and finds things on it as an operator would.

/** @import { BrowserContextOptions, Locator, Page } from "playwright-core" */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";
import { broker } from "./broker.js";

/**
 * Fails if the page throws, breaks its security policy, opens an alert or asks anything of another host. On a broker
 * with users it signs in as `user` first, unless that is null.
 * @param {(page: Page) => Promise<void>} script
 * @param {BrowserContextOptions & { user?: string | null }} options
 */
export async function withDashboard(script, { user = "operator", baseURL = `${broker.url}/`, ...options } = {}) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ baseURL, ignoreHTTPSErrors: true, locale: "en-GB", ...options });
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(`error: ${error.stack}`));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("dialog", (alert) => faults.push(`alert: ${alert.message()}`));
  page.on("request", (request) => request.url().startsWith(baseURL) || faults.push(`request: ${request.url()}`));
  try {
    await page.goto("");
    await page.getByRole("heading").first().waitFor();
    if (user !== null && (await page.title()).startsWith("Sign in")) {
      await signIn(page, user);
      await button(page, "Sign out").waitFor();
    }
    await script(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, page.url(), await page.locator("body").ariaSnapshot());
    throw error;
  } finally {
    await browser.close();
  }
}

/** @type {(page: Page, name: string, password?: string) => Promise<void>} */
export async function signIn(page, name, password = "sesame") {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(password);
  await button(page, "Sign in").click();
}

/** @type {(within: Page | Locator, name: string | RegExp) => Locator} */
export const button = (within, name) => within.getByRole("button", { name, exact: true });

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/** @type {(within: Page | Locator, text: string | RegExp) => Promise<void>} */
export const see = (within, text) => within.getByText(text).first().waitFor();

/** @type {(page: Page, name: RegExp) => Locator} */
export const row = (page, name) => page.getByRole("row", { name }).first();

/** @type {(page: Page, name: string) => Locator} */
export const region = (page, name) => page.getByRole("region", { name, exact: true });

/**
 * Waits for one of the large figures at the top of a page.
 * @type {(page: Page, label: string, value: number) => Promise<void>}
 */
export const seeFigure = (page, label, value) =>
  page.locator(`.tiles dt:text-is("${label}") + dd`).getByText(String(value), { exact: true }).waitFor();

/**
 * Presses a button, and fills in the dialog that it opens.
 * @type {(page: Page, name: string, fields?: Record<string, string>) => Promise<Locator>}
 */
export async function open(page, name, fields = {}) {
  await button(page, name).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) {
    const control = dialog
      .getByLabel(new RegExp(`^${label}`))
      .filter({ visible: true })
      .first();
    const isChoice = await control.evaluate((element) => element.tagName === "SELECT");
    await (isChoice ? control.selectOption(text) : control.fill(text));
  }
  return dialog;
}

/** @param {Locator} dialog */
export async function agree(dialog) {
  await dialog.getByRole("button").last().click();
  await dialog.waitFor({ state: "detached" });
}

/** @type {(...dialog: Parameters<typeof open>) => Promise<void>} */
export const confirm = async (...dialog) => agree(await open(...dialog));

/** @type {(page: Page, tone: string, text: string | RegExp) => Promise<void>} */
export const seeOutcome = (page, tone, text) => see(page.locator(`.toast.${tone}`), text);
