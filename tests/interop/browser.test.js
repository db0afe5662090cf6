// Runs the browser example as its README line says, and types in two pages and the Rust peer.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const GREETING = "Hello from Rust 🦀";
const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];

function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const path = process.env.CHROMIUM ?? folders.map((f) => join(f, "chromium")).find(existsSync);
  assert(path, "put chromium on PATH, or name a browser in CHROMIUM");
  return path;
}

/**
 * @param {Page} page
 * @param {string} text
 */
async function shows(page, text) {
  const box = await page.locator("textarea:enabled").elementHandle();
  await page.waitForFunction(
    ([box, text]) => /** @type {HTMLTextAreaElement} */ (box).value === text,
    [box, text],
  );
}

test("two pages and a Rust peer agree", { timeout: 600_000 }, async (t) => {
  const rust = spawn("cargo", ["run", "--quiet", "--locked", "--example", "browser"], {
    cwd: ROOT,
    stdio: ["pipe", "pipe", "inherit"],
  });
  t.after(() => rust.stdin.end());
  const lines = createInterface({ input: rust.stdout })[Symbol.asyncIterator]();
  /** @param {string} start Gives the rest of the next line that starts so. */
  const printed = async (start) => {
    for (let next = await lines.next(); !next.done; next = await lines.next()) {
      if (next.value.startsWith(start)) return next.value.slice(start.length);
    }
    assert.fail(`the example ended before it printed ${start}`);
  };
  const address = await printed("open ");

  const browser = await chromium.launch({ executablePath: findChromium(), args: QUIET });
  t.after(() => browser.close());
  /** @type {Error[]} */
  const errors = [];
  // Each page has a profile of its own, so the two share nothing but the relay.
  const open = async () => {
    const page = await browser.newPage({ viewport: { width: 800, height: 480 } });
    await page.on("pageerror", (error) => errors.push(error)).goto(address);
    await shows(page, GREETING);
    return page;
  };
  const [first, second] = [await open(), await open()];

  // All three type at once: before the greeting, within it, and after it.
  const [before, within, after] = ["Grüße 🇳🇿 <b>", "😀 two pages and ", "a line from the terminal 🌊"];
  /** @type {(page: Page, position: number, text: string) => Promise<() => Promise<void>>} */
  const typist = async (page, position, text) => {
    await page.locator("textarea").focus();
    await page.keyboard.press("Control+Home");
    for (let step = 0; step < position; step++) await page.keyboard.press("ArrowRight");
    return () => page.keyboard.type(text, { delay: 40 });
  };
  const typists = [await typist(first, 0, before), await typist(second, 11, within)];
  rust.stdin.write(`${after}\n`);
  await Promise.all(typists.map((type) => type()));

  const expected = `${before}Hello from ${within}Rust 🦀\n${after}`;
  await Promise.all([shows(first, expected), shows(second, expected)]);
  await printed(`text: ${JSON.stringify(expected)}`);
  await second.reload();
  await shows(second, expected);
  await first.screenshot({ path: join(ROOT, "target", "browser.png") });
  assert.deepEqual(errors, []);
});
