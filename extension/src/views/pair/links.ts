// Selecting in one graph selects the partner in the other.
import type { Both } from "../../protocol";
import type { Store } from "../../store";

/** Selects these ids, one in each graph. */
export function goTo(stores: Both<Store>, ids: (string | undefined)[]): void {
  stores.forEach((store, side) => {
    const subject = store.graph.byId.get(ids[side] ?? "");
    if (subject && subject !== store.selection) store.select(subject, "link");
  });
}

/** The id of the selected node, or of the one that wrote the selected tensor. */
export function selectedPlace({ selection }: Store): string | undefined {
  if (selection?.kind === "value") return (selection.producer ?? selection).id;
  return selection?.kind === "node" ? selection.id : undefined;
}

export function linkSelections(stores: Both<Store>, links: Both<string>[]): void {
  let following = false;
  stores.forEach((store, side) => {
    const other = stores[1 - side] as Store;
    store.on("selection", () => {
      if (following) return;
      const place = selectedPlace(store);
      const partners = links.filter((link) => link[side] === place).map((link) => link[1 - side]);
      if (partners.includes(selectedPlace(other))) return;
      following = true;
      other.select(other.graph.byId.get(partners[0] ?? ""), "link");
      following = false;
    });
  });
}
