// Runs the harness's scripts against a JavaScript library. `src/protocol.rs` defines the commands.

import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {[position: number, deleted: number, inserted: string]} Patch */

/**
 * A document with one text. Positions count UTF-16 units here and code points in a trace, so a
 * trace with characters beyond U+FFFF fails its content check.
 *
 * @typedef {object} Doc
 * @property {string} id
 * @property {(patches: Patch[]) => void} edit Applies one transaction.
 * @property {(edits: Patch[][]) => void} editInBurst Applies many, in whatever way is fastest.
 * @property {() => string} read
 * @property {() => number} length
 * @property {(listener: () => void) => () => void} watch Gives a function that stops watching.
 */

/**
 * @typedef {object} Store
 * @property {() => Promise<unknown>} flush
 * @property {() => Promise<unknown>} settle
 * @property {() => Promise<unknown>} close
 */

/**
 * @typedef {object} Client
 * @property {(url: string) => Promise<unknown>} connect
 * @property {() => void} disconnect
 * @property {(text: string) => Doc} create
 * @property {(id: string) => Promise<Doc>} find
 * @property {() => Promise<unknown>} sync
 */

/**
 * @typedef {object} Library
 * @property {(store: string) => Promise<Store & Client>} open
 * @property {(store: string, server: import("node:http").Server) => Promise<Store>} serve
 */

/** @typedef {{ chars: number, position: number, due_ms: number[], expected: number }} Keystrokes */

const KEY = "x";
// A keystroke this late is the timer's doing. Any later, the library kept the typist waiting.
const TIMER_SLACK_MS = 2;
// Yjs dials once per document, all at once, and a dropped attempt would cost it a second.
const BACKLOG = 4096;

const nowMs = () => Number(process.hrtime.bigint()) / 1e6;

/**
 * Answers scripts from standard input until it closes.
 *
 * @param {Library} library
 */
export async function run(library) {
  // Standard output is the harness's.
  console.log = console.info = console.error;
  const commands = commandsFor(library);
  const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
  for await (const line of input) {
    const script = JSON.parse(line);
    const reply = {};
    const startedMs = nowMs();
    try {
      for (const { command, ...fields } of script) {
        if (!(command in commands)) throw new Error(`this driver has no ${command}`);
        Object.assign(reply, await commands[command](fields));
      }
      Object.assign(reply, { elapsed_ms: nowMs() - startedMs });
    } catch (error) {
      Object.assign(reply, { error: String(error) });
    }
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
}

/**
 * @param {Library} library
 * @returns {Record<string, (fields: any) => Promise<object | void>>} Each gives its reply's fields.
 */
function commandsFor(library) {
  /** @type {Store} */
  let store;
  /** @type {Client} */
  let client;
  /** @type {Doc} */
  let doc;
  /** @param {string[]} ids */
  const findAll = (ids) => Promise.all(ids.map((id) => client.find(id)));

  return {
    async open({ store: folder }) {
      store = client = await library.open(folder);
    },
    async serve({ store: folder }) {
      const server = createServer();
      store = await library.serve(folder, server);
      await once(server.listen({ host: "127.0.0.1", port: 0, backlog: BACKLOG }), "listening");
      const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
      return { url: `ws://127.0.0.1:${port}` };
    },
    /** @param {{ texts: string[] }} fields */
    async create({ texts }) {
      const docs = texts.map((text) => client.create(text));
      doc = docs[docs.length - 1];
      return { ids: docs.map(({ id }) => id) };
    },
    async find({ id }) {
      doc = await client.find(id);
    },
    async type({ edits, burst }) {
      if (burst) doc.editInBurst(edits);
      else for (const patches of edits) doc.edit(patches);
    },
    connect: async ({ url }) => void (await client.connect(url)),
    disconnect: async () => client.disconnect(),
    download: async ({ ids }) => void (await findAll(ids)),
    keystrokes: (plan) => keystrokes(doc, plan),
    await_length: ({ chars }) => until(doc, () => doc.length() === chars),
    read: async () => ({ texts: [doc.read()] }),
    read_all: async ({ ids }) => ({ texts: (await findAll(ids)).map((found) => found.read()) }),
    sync: async () => void (await client.sync()),
    flush: async () => void (await store.flush()),
    settle: async () => void (await store.settle()),
    close: async () => void (await store.close()),
  };
}

/**
 * Resolves once `condition` holds, checking now and after each change.
 *
 * @param {Doc} doc
 * @param {() => boolean} condition
 * @returns {Promise<void>}
 */
function until(doc, condition) {
  return new Promise((resolve) => {
    const check = () => {
      if (!condition()) return;
      stop();
      resolve();
    };
    const stop = doc.watch(check);
    check();
  });
}

/**
 * @param {Doc} doc
 * @param {Keystrokes} plan
 */
async function keystrokes(doc, { chars, position, due_ms, expected }) {
  /** @type {number[]} */
  const sent = [];
  /** @type {number[]} */
  const seen = [];
  const watching = until(doc, () => {
    const arrived = doc.length() - chars - sent.length;
    while (seen.length < arrived) seen.push(nowMs());
    return seen.length >= expected;
  });
  for (const dueMs of due_ms) {
    await sleep(Math.max(0, dueMs - nowMs()));
    sent.push(Math.min(nowMs(), dueMs + TIMER_SLACK_MS));
    doc.edit([[position, 0, KEY]]);
  }
  await watching;
  return { sent_ms: sent, seen_ms: seen };
}
