// Below the panes: the selection's tensors, with their statistics, and its attributes.
import type { GraphNode, GraphValue } from "../graph/model";
import { shorten } from "../graph/scene";
import type { Details, LiveTensor } from "../protocol";
import type { Selection, Store } from "../store";
import { toggleBreakpoint } from "./controls";
import { button, html, markedUp } from "./dom";
import { LookPane } from "./look-pane";

const COLUMNS = ["", "tensor", "shape", "dtype", "min", "max", "mean", "std", ""];
const MOST_ROWS = 200;
const LONGEST_NAME = 24;

interface Subject {
  title: string;
  name: string;
  reads: GraphValue[];
  writes: GraphValue[];
}

/** The tensor whose values are on show, and how to show another's. */
interface Focus {
  value?: GraphValue;
  /** If an earlier iteration is chosen. */
  tensor?: LiveTensor;
  choose(value?: GraphValue): void;
}

export function inspector(store: Store): HTMLElement {
  const facts = html("div", { class: "ls-facts" });
  const looks = new LookPane(store);
  let details: Details | undefined;
  let subject = describe(store, undefined);
  let title = html("div");
  const render = () => {
    facts.replaceChildren(
      title,
      tensorTable(store, subject, focus, details),
      attributeList(details),
    );
  };
  const focus: Focus = {
    choose: (value?: GraphValue) => {
      Object.assign(focus, { value, tensor: undefined });
      looks.show(value);
      render();
    },
  };
  const firstComputed = () =>
    store.selection && [...subject.writes, ...subject.reads].find((value) => store.live.has(value));
  looks.onIteration = (tensor) => {
    focus.tensor = tensor;
    render();
  };
  // Shapes are here already. Attributes and weights come from the kernel, which may be busy.
  const select = async () => {
    const { selection } = store;
    [details, subject] = [undefined, describe(store, selection)];
    title = html(
      "div",
      { class: "ls-subject-line" },
      html("span", { class: "ls-subject" }, html("b", {}, subject.title), " ", subject.name),
      selection && selection.kind !== "group" && actions(store, selection),
    );
    focus.choose(firstComputed() ?? (selection && subject.writes[0]));
    facts.scrollTo(0, 0);
    if (!selection || selection.kind === "group") return;
    const answer = await store.channel.request("inspect", selection.id).catch((error: Error) => {
      return { attributes: [], constants: [], problem: error.message };
    });
    if (store.selection !== selection) return;
    details = answer;
    render();
  };
  store.on("selection", select);
  store.on("run", ({ changed, fresh }) => {
    const indices = new Set([...subject.reads, ...subject.writes].map((value) => value.index));
    if (fresh || store.settled) focus.choose(focus.value);
    else if (changed.some((tensor) => indices.has(tensor.value))) render();
  });
  void select();
  const region = { class: "ls-inspector", role: "region", "aria-label": "Inspector" };
  return html("div", region, facts, looks.element);
}

function actions(store: Store, selection: GraphNode | GraphValue): HTMLElement {
  const outcome = html("span", { class: "ls-faint" });
  const path = html("input", {
    type: "text",
    placeholder: "file name (optional)",
    "aria-label": "File",
  });
  const save = async () => {
    const saved = await store.ask("truncate", selection.id, { path: path.value });
    if (saved) outcome.replaceChildren(`Saved ${saved}`);
  };
  path.addEventListener("keydown", ({ key }) => key === "Enter" && save());
  return html(
    "span",
    { class: "ls-actions" },
    button("Breakpoint", "Set or clear a breakpoint after it (B)", () => toggleBreakpoint(store)),
    button("Truncate here", "Save a model that ends here", () => {
      outcome.replaceChildren(path, " ", button("Save", "Save it in the kernel's folder", save));
      path.focus();
    }),
    outcome,
  );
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

function tensorTable(store: Store, subject: Subject, focus: Focus, details?: Details): HTMLElement {
  const constants = new Map(details?.constants.map((tensor) => [tensor.value, tensor]));
  const rows = (side: string, values: GraphValue[]) => [
    ...values.slice(0, MOST_ROWS).map((value) => {
      const isFocus = value === focus.value;
      const tensor =
        (isFocus && focus.tensor) || (store.live.get(value) ?? constants.get(value.index));
      const row = tensorRow(store, value.role === "constant" ? "const" : side, value, tensor);
      row.ariaCurrent = String(isFocus);
      row.title = "Click to see its values";
      row.addEventListener("click", () => row.isConnected && focus.choose(value));
      return row;
    }),
    values.length > MOST_ROWS &&
      html("tr", {}, html("td", { colspan: 9 }, `and ${values.length - MOST_ROWS} more`)),
  ];
  return html(
    "table",
    { class: "ls-tensors" },
    html("tr", {}, ...COLUMNS.map((title) => html("th", {}, title))),
    ...rows("in", subject.reads),
    ...rows(store.selection?.kind === "value" ? "" : "out", subject.writes),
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
  const short = shorten(value.name, LONGEST_NAME);
  const name = linked
    ? button(short, `Go to where ${value.name} comes from`, () => store.select(target, "link"))
    : html("span", { title: value.name }, short);
  const cells = [html("td", {}, side), html("td", { class: "ls-name" }, name)];
  if (!tensor) {
    const missing = store.settled && value.role !== "constant" ? "not computed" : "…";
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
    runs ? `iteration ${(runs - 1).toLocaleString("en")}` : "",
  ];
}

function attributeList(details?: Details): HTMLElement {
  const element = html("div", { class: "ls-attributes" });
  for (const [name, text] of details?.attributes ?? []) {
    element.append(html("div", {}, html("span", { class: "ls-faint" }, name), " ", text));
  }
  if (details?.problem)
    element.append(html("div", { class: "ls-alarm" }, ...markedUp(details.problem)));
  return element;
}
