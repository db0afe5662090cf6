// automerge-repo with nodefs and the WebSocket adapter. The relay announces nothing, as the stock
// sync server does.

import { splice } from "@automerge/automerge";
import { Repo } from "@automerge/automerge-repo";
import {
  WebSocketClientAdapter,
  WebSocketServerAdapter,
} from "@automerge/automerge-repo-network-websocket";
import { NodeFSStorageAdapter } from "@automerge/automerge-repo-storage-nodefs";
import { WebSocketServer } from "ws";

import { run } from "./command-loop.js";

/** @import { DocHandle, DocumentId, StorageId } from "@automerge/automerge-repo" */
/** @import { Doc, Library, Store } from "./command-loop.js" */
/** @typedef {DocHandle<{ body: string }>} Handle */

// At the default of five seconds, the relay would drop a device that is busy with a large document.
const KEEP_ALIVE_MS = 3_600_000;

/** @type {Library["open"]} */
async function open(folder) {
  const repo = new Repo({ storage: new NodeFSStorageAdapter(folder) });
  await repo.storageId();
  /** @type {WebSocketClientAdapter} */
  let adapter;
  /** @type {StorageId} */
  let relayId;
  return {
    ...storeOf(repo),
    async connect(url) {
      adapter = new WebSocketClientAdapter(url);
      relayId = await new Promise((resolve) => {
        repo.networkSubsystem.once("peer", ({ peerMetadata }) => {
          resolve(/** @type {StorageId} */ (peerMetadata.storageId));
        });
        repo.networkSubsystem.addNetworkAdapter(adapter);
      });
    },
    disconnect: () => repo.networkSubsystem.removeNetworkAdapter(adapter),
    create: (body) => docOf(repo.create({ body })),
    find: async (id) => docOf(await repo.find(/** @type {DocumentId} */ (id))),
    async sync() {
      for (const handle of Object.values(repo.handles)) await confirmed(handle, relayId);
    },
  };
}

/** @type {Library["serve"]} */
async function serve(folder, server) {
  // The adapter's types name the CommonJS build of the same class.
  const sockets = /** @type {any} */ (new WebSocketServer({ server }));
  const repo = new Repo({
    storage: new NodeFSStorageAdapter(folder),
    network: [new WebSocketServerAdapter(sockets, KEEP_ALIVE_MS)],
    sharePolicy: async () => false,
  });
  await repo.storageId();
  return storeOf(repo);
}

/**
 * Waits until the relay has reported the heads that this device has.
 *
 * @param {Handle} handle
 * @param {StorageId} relayId
 */
async function confirmed(handle, relayId) {
  /** @param {string[]} heads */
  const key = (heads) => [...heads].sort().join();
  while (key(handle.getSyncInfo(relayId)?.lastHeads ?? []) !== key(handle.heads())) {
    await new Promise((resolve) => handle.once("remote-heads", resolve));
  }
}

/**
 * A flush skips the save throttle, and compaction is part of saving.
 *
 * @param {Repo} repo
 * @returns {Store}
 */
function storeOf(repo) {
  const flush = () => {
    const ready = Object.values(repo.handles).filter((handle) => handle.isReady());
    return repo.flush(ready.map((handle) => handle.documentId));
  };
  return { flush, settle: flush, close: flush };
}

/**
 * @param {Handle} handle
 * @returns {Doc}
 */
function docOf(handle) {
  /** @type {Doc["edit"]} */
  const edit = (patches) =>
    handle.change((doc) => patches.forEach((patch) => splice(doc, ["body"], ...patch)));
  return {
    id: handle.documentId,
    edit,
    editInBurst: (edits) => edits.forEach(edit),
    read: () => handle.doc().body,
    length: () => handle.doc().body.length,
    watch(listener) {
      handle.on("change", listener);
      return () => handle.off("change", listener);
    },
  };
}

await run({ open, serve });
