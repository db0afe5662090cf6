// Bundles the page and serves it on loopback, until standard input closes. Prints its address.

import { context } from "esbuild";

const bundler = await context({
  entryPoints: ["index.html", "page.js"],
  loader: { ".html": "copy", ".wasm": "file" },
  bundle: true,
  format: "esm",
  outdir: "dist",
  write: false,
});
const { port } = await bundler.serve({ host: "127.0.0.1", port: 0 });
console.log(`http://127.0.0.1:${port}`);
process.stdin.on("end", () => process.exit()).resume();
