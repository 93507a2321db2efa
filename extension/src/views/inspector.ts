// Below the panes: the selection's tensors, with their statistics, and its attributes.
import type { GraphValue } from "../graph/model";
import type { Details, LiveTensor } from "../protocol";
import type { Selection, Store } from "../store";
import { button, count, html, markedUp } from "./dom";

const COLUMNS = ["", "tensor", "shape", "dtype", "min", "max", "mean", "std", ""];
const MOST_ROWS = 200;

interface Subject {
  title: string;
  name: string;
  reads: GraphValue[];
  writes: GraphValue[];
}

export function inspector(store: Store): HTMLElement {
  const element = html("div", { class: "ls-inspector", role: "region", "aria-label": "Inspector" });
  let details: Details | undefined;
  let shown: GraphValue[] = [];
  const render = () => {
    const subject = describe(store, store.selection);
    shown = [...subject.reads, ...subject.writes];
    element.replaceChildren(tensorTable(store, subject, details), attributeList(store, details));
  };
  // Shapes are here already. Attributes and weights come from the kernel, which may be busy.
  const fetchDetails = async () => {
    const { selection } = store;
    details = undefined;
    render();
    element.scrollTo(0, 0);
    if (!selection || selection.kind === "group") return;
    const answer = await store.channel.request("inspect", selection.id).catch((error: Error) => {
      return { attributes: [], constants: [], problem: error.message };
    });
    if (store.selection !== selection) return;
    details = answer;
    render();
  };
  store.on("selection", fetchDetails);
  store.on("run", ({ changed, fresh }) => {
    const indices = new Set(shown.map((value) => value.index));
    if (fresh || store.ended || changed.some((tensor) => indices.has(tensor.value))) render();
  });
  render();
  return element;
}

function describe({ graph }: Store, selection: Selection): Subject {
  switch (selection?.kind) {
    case "node":
      return { ...selection, title: selection.op };
    case "group":
      return { ...selection, name: selection.subtitle };
    case "value":
      return { title: "Tensor", name: selection.name, reads: [], writes: [selection] };
    default:
      return {
        title: "Model",
        name: graph.name,
        reads: graph.main.inputs,
        writes: graph.main.outputs,
      };
  }
}

function tensorTable(store: Store, subject: Subject, details?: Details): HTMLElement {
  const constants = new Map(details?.constants.map((tensor) => [tensor.value, tensor]));
  const rows = (side: string, values: GraphValue[]) => [
    ...values.slice(0, MOST_ROWS).map((value) => {
      const tensor = store.live.get(value) ?? constants.get(value.index);
      return tensorRow(store, value.role === "constant" ? "const" : side, value, tensor);
    }),
    values.length > MOST_ROWS &&
      html("tr", {}, html("td", { colspan: 9 }, `and ${values.length - MOST_ROWS} more`)),
  ];
  return html(
    "div",
    { class: "ls-tensors" },
    html("div", { class: "ls-subject" }, html("b", {}, subject.title), " ", subject.name),
    html(
      "table",
      {},
      html("tr", {}, ...COLUMNS.map((title) => html("th", {}, title))),
      ...rows("in", subject.reads),
      ...rows(store.selection?.kind === "value" ? "" : "out", subject.writes),
    ),
  );
}

function tensorRow(
  store: Store,
  side: string,
  value: GraphValue,
  tensor?: LiveTensor,
): HTMLElement {
  const target = value.producer ?? value;
  const linked = value.role !== "constant" && target !== store.selection;
  const name = linked
    ? button(value.name, `Go to where ${value.name} comes from`, () => store.select(target, "link"))
    : html("span", { title: value.name }, value.name);
  const cells = [html("td", {}, side), html("td", { class: "ls-name" }, name)];
  if (!tensor) {
    const missing = store.ended && value.role !== "constant" ? "not computed" : "…";
    const text = value.declared ? `${missing} (declared ${value.declared})` : missing;
    return html("tr", {}, ...cells, html("td", { class: "ls-faint", colspan: 7 }, text));
  }
  const numbers = tensor.preview
    ? [html("td", { class: "ls-values", colspan: 4 }, tensor.preview)]
    : (tensor.statistics ?? ["", "", "", ""]).map((n) => html("td", { class: "ls-number" }, n));
  return html(
    "tr",
    {},
    ...cells,
    html("td", { class: "ls-live", "data-shape": tensor.shape }, tensor.shape),
    html("td", {}, tensor.dtype),
    ...numbers,
    html("td", { class: "ls-faint" }, ...notes(tensor)),
  );
}

function notes({ counts, runs, preview }: LiveTensor): (Node | string)[] {
  const [nans, infs, zeros, all] = counts ?? [0, 0, 0, 0];
  const alarm = (number: number, what: string) =>
    number ? html("b", { class: "ls-alarm" }, `${number.toLocaleString("en")} ${what} `) : "";
  // Rounded down, so that 100% means all.
  const share = zeros && !preview ? Math.floor((100 * zeros) / all) : 0;
  return [
    alarm(nans, "NaN"),
    alarm(infs, "Inf"),
    share ? `${share}% zeros ` : "",
    runs ? `last of ${count(runs, "iteration")}` : "",
  ];
}

function attributeList({ selection }: Store, details?: Details): HTMLElement {
  const element = html("div", { class: "ls-attributes" });
  if (!selection) {
    const help =
      "Click a box to inspect it, or a group to open it. Drag to pan, Ctrl + wheel to zoom.";
    element.append(html("span", { class: "ls-faint" }, help));
  }
  for (const [name, text] of details?.attributes ?? []) {
    element.append(html("div", {}, html("span", { class: "ls-faint" }, name), " ", text));
  }
  if (details?.problem)
    element.append(html("div", { class: "ls-alarm" }, ...markedUp(details.problem)));
  return element;
}
