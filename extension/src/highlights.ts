// What stands out in the graph: search results, the flow around the selection, and an overlay.
import { flowAround } from "./graph/flow";
import { type Item, withAncestors } from "./graph/items";
import { type Found, search } from "./graph/search";
import type { Overlay } from "./protocol";
import type { Store } from "./store";

export class Highlights {
  query = "";
  /** Why the query cannot be used. */
  problem = "";
  found: Found[] = [];
  /** The items that show what was found, and the groups around them. */
  matching = new Set<Item>();
  showsFlow = false;
  flow?: ReturnType<typeof flowAround>;
  /** Empty for none, or for one that Python supplied. */
  overlayName = "";
  overlay?: Overlay;

  constructor(private readonly store: Store) {
    store.on("selection", () => this.showsFlow && this.update());
    store.on("structure", () => (this.query || this.showsFlow) && this.update());
    store.on("run", () => {
      if (!store.settled) return;
      if (this.query) this.find(this.query);
      if (this.overlayName) void this.colourBy(this.overlayName);
    });
  }

  find(query: string): void {
    const { graph, live } = this.store;
    [this.query, this.problem, this.found] = [query, "", []];
    try {
      this.found = search(graph, query, (value) => live.get(value)?.shape ?? value.declaredShape);
    } catch {
      this.problem = "bad pattern";
    }
    this.update();
  }

  toggleFlow(): void {
    this.showsFlow = !this.showsFlow;
    this.update();
  }

  async colourBy(name: string, own?: Overlay): Promise<void> {
    this.overlayName = name;
    const { store } = this;
    const overlay = name && store.run ? await store.ask("overlay", name) : own;
    if (this.overlayName !== name) return;
    this.overlay = overlay;
    store.emit("marks", {});
  }

  private update(): void {
    const { tree, selectedItem } = this.store;
    this.matching = withAncestors(this.found.flatMap((found) => tree.itemOf(found) ?? []));
    this.flow = this.showsFlow && selectedItem ? flowAround(tree.root, selectedItem) : undefined;
    this.store.emit("marks", {});
  }
}
