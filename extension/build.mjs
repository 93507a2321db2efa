// Bundles the widget and the JupyterLab plugin; with --tests, the unit tests.
import { readFile, rm } from "node:fs/promises";
import { build } from "esbuild";

const STATIC = "kernel_helpers/layerscope/jupyter/static";
const common = { bundle: true, format: "esm", target: "es2022", logLevel: "warning" };

if (process.argv.includes("--tests")) {
  await rm("build/tests", { recursive: true, force: true });
  await build({
    ...common,
    entryPoints: ["extension/tests/*.test.ts"],
    platform: "node",
    outdir: "build/tests",
    outExtension: { ".js": ".mjs" },
  });
} else {
  const frame = await build({
    ...common,
    entryPoints: ["extension/src/netron/frame.ts"],
    format: "iife",
    minify: true,
    write: false,
  });
  const define = { NETRON_FRAME_SCRIPT: JSON.stringify(frame.outputFiles[0].text) };
  await build({
    ...common,
    entryPoints: ["extension/src/widget.ts", { in: "extension/src/style.css", out: "widget" }],
    define,
    minify: true,
    outdir: STATIC,
  });
  await build({
    ...common,
    entryPoints: ["extension/src/plugin.ts"],
    define: {
      ...define,
      STYLE_SHEET: JSON.stringify(await readFile(`${STATIC}/widget.css`, "utf8")),
    },
    packages: "external",
    outdir: "build/lib",
  });
}
