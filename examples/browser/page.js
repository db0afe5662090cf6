// A shared text box. Nothing here is particular to tidesync: it is a plain automerge-repo app.

import * as Automerge from "@automerge/automerge/slim";
// @ts-expect-error The bundler makes a URL of this.
import wasmUrl from "@automerge/automerge/automerge.wasm";
import { WebSocketClientAdapter } from "@automerge/automerge-repo-network-websocket";
import { IndexedDBStorageAdapter } from "@automerge/automerge-repo-storage-indexeddb";
import { Repo, isValidAutomergeUrl } from "@automerge/automerge-repo/slim";

/** @import { DocHandle } from "@automerge/automerge-repo/slim" */
/** @typedef {{ body: string }} Note */

const BODY = ["body"];

const editor = /** @type {HTMLTextAreaElement} */ (document.querySelector("textarea"));
const status = /** @type {HTMLOutputElement} */ (document.querySelector("#status"));

try {
  edit(await open());
} catch (error) {
  status.value = String(error);
}

/** @returns {Promise<DocHandle<Note>>} The document that the page's address names. */
async function open() {
  const relay = new URLSearchParams(location.search).get("relay");
  const url = location.hash.slice(1);
  if (!relay || !isValidAutomergeUrl(url)) {
    throw new Error("Open the address that `cargo run --example browser` prints.");
  }
  await Automerge.initializeWasm(wasmUrl);
  const socket = new WebSocketClientAdapter(relay);
  socket.on("peer-candidate", () => (status.value = `Connected to ${relay}`));
  socket.on("peer-disconnected", () => (status.value = "Offline. Edits are kept in this browser."));
  const repo = new Repo({ network: [socket], storage: new IndexedDBStorageAdapter() });
  return repo.find(url);
}

/** @param {DocHandle<Note>} handle */
function edit(handle) {
  /** @type {Automerge.Heads} The version that the box shows. */
  let shown = Automerge.getHeads(handle.doc());
  editor.value = handle.doc().body;
  editor.disabled = false;

  editor.addEventListener("input", () => {
    handle.change((note) => Automerge.updateText(note, BODY, editor.value));
  });
  handle.on("change", ({ doc }) => {
    if (doc.body !== editor.value) {
      // Cursors keep the selection on the same characters, whatever was typed before them.
      const before = Automerge.view(doc, shown);
      const [start, end] = [editor.selectionStart, editor.selectionEnd].map((position) =>
        Automerge.getCursorPosition(doc, BODY, Automerge.getCursor(before, BODY, position)),
      );
      editor.value = doc.body;
      editor.setSelectionRange(start, end);
    }
    shown = Automerge.getHeads(doc);
  });
}
