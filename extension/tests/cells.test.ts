import assert from "node:assert/strict";
import { test } from "node:test";
import { scopeCell } from "../src/cells";

test("the model comes first, and names stay words of the one line", () => {
  const cell = scopeCell(["it's here.png", "-m.ONNX", "x\nimport os.png"], false);
  assert.equal(cell, `%load_ext layerscope\n%scope ./-m.ONNX 'it'"'"'s here.png'`);
});
