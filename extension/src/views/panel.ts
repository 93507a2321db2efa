// The side panel: a kernel's models, and for the chosen one its outline, findings and inspector.
import type { Channel, ModelEntry } from "../protocol";
import type { Store } from "../store";
import { listenForKeys } from "./controls";
import { button, chooser, html, markedUp } from "./dom";
import { findingsBanner, status } from "./header";
import { inspector } from "./inspector";
import { mount } from "./mount";
import { Outline } from "./outline";
import { searchBox } from "./search-box";
import { split } from "./split";

const OUTLINE_SHARE = 0.55;

export interface PanelActions {
  openViewer(): void;
  insertTensorCell(): void;
  insertScopeCell(): void;
}
export type Connect = (key: string, signal: AbortSignal) => Channel;

export class Panel {
  readonly element = html("div", { class: "ls-panel ls-theme" });
  chosen?: ModelEntry;
  store?: Store;
  private readonly top = html("div", { class: "ls-controls" });
  private known = new Set<string>();
  private lifetime = new AbortController();

  constructor(private readonly actions: PanelActions) {}

  showEmpty(hasNotebook: boolean): void {
    const reason = hasNotebook
      ? "No model is loaded in this notebook."
      : "Open a notebook to browse its models.";
    this.drop();
    this.known.clear();
    const hint = "Load one with `ls.load(path)` or `%scope MODEL [INPUT]`, and it appears here.";
    this.element.replaceChildren(
      html(
        "div",
        { class: "ls-empty" },
        html("b", {}, reason),
        hasNotebook && html("p", {}, ...markedUp(hint)),
        hasNotebook &&
          button("Insert a %scope cell", "Add it to the notebook", this.actions.insertScopeCell),
        html(
          "p",
          {},
          ...markedUp("Or double-click an `.onnx` or `.mlmodel` file in the file browser."),
        ),
      ),
    );
  }

  /** A model that is new in the list becomes the chosen one. */
  showModels(models: ModelEntry[], connect: Connect): void {
    const kept = models.find(({ key }) => key === this.chosen?.key);
    const model = models.find(({ key }) => !this.known.has(key)) ?? kept ?? models[0];
    if (!model) {
      this.showEmpty(true);
      return;
    }
    this.known = new Set(models.map(({ key }) => key));
    const choose = (wanted: string) => {
      if (wanted === this.chosen?.key) return;
      this.drop();
      this.chosen = models.find(({ key }) => key === wanted);
      const { signal } = this.lifetime;
      const show = (root: HTMLElement, store: Store) => this.showModel(root, store);
      this.element.replaceChildren(
        this.top,
        mount("ls-browser", connect(wanted, signal), signal, show),
      );
    };
    const choices = models.map(
      ({ key, name, variable }) => [key, variable ? `${variable}: ${name}` : name] as const,
    );
    this.top.replaceChildren(
      chooser("Model", choices, model.key, choose),
      button("Open viewer", "Open the full viewer in a tab", this.actions.openViewer),
    );
    choose(model.key);
  }

  private drop(): void {
    this.lifetime.abort();
    this.lifetime = new AbortController();
    this.chosen = this.store = undefined;
  }

  private showModel(root: HTMLElement, store: Store): void {
    this.store = store;
    const insert = button(
      "Insert cell",
      "Add a cell for the selected tensor",
      this.actions.insertTensorCell,
    );
    const enable = () => {
      insert.disabled = !store.selection || store.selection.kind === "group";
    };
    store.on("selection", enable);
    enable();
    root.replaceChildren(
      html("div", { class: "ls-controls ls-faint" }, status(store)),
      findingsBanner(store),
      html("div", { class: "ls-controls" }, searchBox(store), insert),
      split("rows", new Outline(store).element, inspector(store), OUTLINE_SHARE).element,
    );
    listenForKeys(root, store);
  }
}
