// Yjs with y-websocket, and y-leveldb on devices and relay. Presence is off, as no other system
// sends any.

import { randomUUID } from "node:crypto";
import { once } from "node:events";

import { getYDoc, setContentInitializor, setupWSConnection } from "@y/websocket-server/utils";
import { WebSocket, WebSocketServer } from "ws";
import { LeveldbPersistence, PREFERRED_TRIM_SIZE } from "y-leveldb";
import { WebsocketProvider } from "y-websocket";
import * as Y from "yjs";

import { run } from "./command-loop.js";

/** @import { Doc, Library } from "./command-loop.js" */

// Each provider listens for the exit of the process.
process.setMaxListeners(0);

/** Writes every update as it happens, as the stock server does. */
class Store {
  /** @param {string} folder */
  constructor(folder) {
    this.level = new LeveldbPersistence(folder);
    /** @type {Map<string, number>} How many updates each document has had since its compaction. */
    this.updates = new Map();
  }

  /** @param {string} id @param {Y.Doc} ydoc */
  keep(id, ydoc) {
    ydoc.on("update", (update) => {
      this.updates.set(id, (this.updates.get(id) ?? 0) + 1);
      this.level.storeUpdate(id, update);
    });
  }

  /** y-leveldb runs its calls in order, so a read ends after every earlier write. */
  flush() {
    return this.level.getMeta("", "");
  }

  /** Does now the compaction that y-leveldb would do on the next load. */
  async settle() {
    for (const [id, count] of this.updates) {
      if (count <= PREFERRED_TRIM_SIZE) continue;
      this.updates.delete(id);
      await this.level.flushDocument(id);
    }
    await this.flush();
  }

  close() {
    return this.level.destroy();
  }
}

/** Yjs has a socket for each document. */
class Device extends Store {
  /** @type {Map<string, Y.Doc>} */
  docs = new Map();
  /** @type {Map<string, WebsocketProvider>} */
  providers = new Map();
  /** @type {Set<string>} Documents with changes that the relay may lack. */
  unconfirmed = new Set();
  url = "";

  /** @param {string} url */
  async connect(url) {
    this.url = url;
    this.docs.forEach((ydoc, id) => this.dial(id, ydoc));
  }

  disconnect() {
    this.url = "";
    for (const provider of this.providers.values()) {
      provider.destroy();
      provider.awareness.destroy();
    }
    this.providers.clear();
  }

  /** @param {string} text */
  create(text) {
    const doc = this.adopt(randomUUID(), new Y.Doc());
    doc.edit([[0, 0, text]]);
    return doc;
  }

  /** @param {string} id */
  async find(id) {
    const held = this.docs.get(id);
    if (held) return this.docOf(id, held);
    // Rows only connect first on an empty store, so a look in the store would be wasted.
    if (this.url) {
      const doc = this.adopt(id, new Y.Doc());
      await synced(/** @type {WebsocketProvider} */ (this.providers.get(id)));
      return doc;
    }
    this.unconfirmed.add(id);
    return this.adopt(id, await this.level.getYDoc(id));
  }

  /** Yjs has no acknowledgement, but the relay answers a ping only after the updates before it. */
  async sync() {
    const confirmations = [...this.providers].map(async ([id, provider]) => {
      await synced(provider);
      if (!this.unconfirmed.delete(id)) return;
      const socket = /** @type {WebSocket} */ (/** @type {unknown} */ (provider.ws));
      socket.ping();
      await once(socket, "pong");
    });
    await Promise.all(confirmations);
  }

  /** @param {string} id @param {Y.Doc} ydoc */
  adopt(id, ydoc) {
    this.docs.set(id, ydoc);
    this.keep(id, ydoc);
    if (this.url) this.dial(id, ydoc);
    return this.docOf(id, ydoc);
  }

  /** @param {string} id @param {Y.Doc} ydoc */
  dial(id, ydoc) {
    const WebSocketPolyfill = /** @type {any} */ (WebSocket);
    const provider = new WebsocketProvider(this.url, id, ydoc, {
      WebSocketPolyfill,
      disableBc: true,
    });
    provider.awareness.setLocalState(null);
    this.providers.set(id, provider);
  }

  /** @param {string} id @param {Y.Doc} ydoc @returns {Doc} */
  docOf(id, ydoc) {
    const body = ydoc.getText("body");
    /** @type {Doc["edit"]} */
    const edit = (patches) => {
      this.unconfirmed.add(id);
      ydoc.transact(() => {
        for (const [position, deleted, inserted] of patches) {
          body.delete(position, deleted);
          body.insert(position, inserted);
        }
      });
    };
    return {
      id,
      edit,
      editInBurst: (edits) => edit(edits.flat()),
      read: () => body.toString(),
      length: () => body.length,
      watch(listener) {
        body.observe(listener);
        return () => body.unobserve(listener);
      },
    };
  }
}

/** @param {WebsocketProvider} provider */
async function synced(provider) {
  while (!provider.synced) await new Promise((resolve) => provider.once("sync", resolve));
}

/** @type {Library["open"]} */
async function open(folder) {
  const device = new Device(folder);
  await device.flush();
  return device;
}

/**
 * The stock server answers before it has loaded a document, so that a device resends all of it, and
 * unloads it with its last connection. This one waits for the load and keeps the document.
 *
 * @type {Library["serve"]}
 */
async function serve(folder, server) {
  const store = new Store(folder);
  const stored = new Set(await store.level.getAllDocNames());
  setContentInitializor(async (ydoc) => {
    const { name } = /** @type {ReturnType<typeof getYDoc>} */ (ydoc);
    if (stored.has(name)) {
      Y.applyUpdate(ydoc, Y.encodeStateAsUpdate(await store.level.getYDoc(name)));
    }
    store.keep(name, ydoc);
  });
  const sockets = new WebSocketServer({ noServer: true });
  server.on("upgrade", async (request, socket, head) => {
    await getYDoc((request.url ?? "").slice(1)).whenInitialized;
    sockets.handleUpgrade(request, socket, head, (peer) => setupWSConnection(peer, request));
  });
  return store;
}

await run({ open, serve });
