// An automerge-repo client or server that the Rust tests steer: a JSON command a line, each
// answered by a line. Every document holds one text, `body`.

import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

import { splice } from "@automerge/automerge";
import { Presence, Repo } from "@automerge/automerge-repo";
import {
  WebSocketClientAdapter,
  WebSocketServerAdapter,
} from "@automerge/automerge-repo-network-websocket";
import { NodeFSStorageAdapter } from "@automerge/automerge-repo-storage-nodefs";
import { WebSocketServer } from "ws";

/** @import { AutomergeUrl, DocHandle } from "@automerge/automerge-repo" */

const RETRY_MS = 100;

const [folder, role] = process.argv.slice(2);
const shareConfig = {
  announce: async () => role === "client",
  access: async () => role !== "guarded server",
};
const repo = new Repo({ storage: new NodeFSStorageAdapter(folder), shareConfig });
/** @type {WebSocketClientAdapter | undefined} */
let adapter;
/** @type {Presence<Record<string, unknown>>} */
let presence;
/** @type {unknown[]} */
const heard = [];

/** @type {(url: AutomergeUrl) => Promise<DocHandle<{ body: string }>>} */
const find = (url) => repo.find(url, { allowableStates: ["ready", "unavailable"] });

/** @type {Record<string, (...fields: any[]) => Promise<unknown>>} */
const commands = {
  async serve() {
    const server = createServer();
    // The adapter's types name the CommonJS build of the same class.
    const sockets = /** @type {any} */ (new WebSocketServer({ server }));
    repo.networkSubsystem.addNetworkAdapter(new WebSocketServerAdapter(sockets));
    await once(server.listen({ host: "127.0.0.1", port: 0 }), "listening");
    return `ws://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  },
  async connect(url) {
    const joined = new Promise((resolve) => repo.networkSubsystem.once("peer", resolve));
    repo.networkSubsystem.addNetworkAdapter((adapter = new WebSocketClientAdapter(url, RETRY_MS)));
    await joined;
  },
  async disconnect() {
    if (adapter) repo.networkSubsystem.removeNetworkAdapter(adapter);
  },
  create: async (body) => repo.create({ body }).url,
  async text(url) {
    const handle = await find(url);
    return handle.isReady() ? (handle.doc().body ?? "") : null;
  },
  async insert(url, marker, text) {
    (await find(url)).change((doc) => {
      splice(doc, ["body"], doc.body.indexOf(marker) + marker.length, 0, text);
    });
  },
  listen: async (url) => void (await find(url)).on("ephemeral-message", (e) => heard.push(e.message)),
  heard: async () => heard,
  broadcast: async (url, message) => (await find(url)).broadcast(message),
  async appear(url, initialState) {
    presence = new Presence({ handle: await find(url) });
    presence.start({ initialState });
  },
  update: async (channel, value) => presence.broadcast(channel, value),
  vanish: async () => presence.stop(),
  peers: async () => Object.values(presence.getPeerStates().value).map((peer) => peer.value),
  async flush() {
    await repo.flush();
  },
};

// The client adapter throws when a dying server resets its socket, and then connects again.
process.on("uncaughtException", (error) => {
  if (!/ECONNRESET|socket hang up|Websocket not ready/.test(String(error))) throw error;
});

// Standard output is the test's.
console.log = console.error;
for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...fields] = JSON.parse(line);
  process.stdout.write(`${JSON.stringify((await commands[command](...fields)) ?? null)}\n`);
}
process.exit();
