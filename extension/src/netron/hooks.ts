// All that we know of Netron's insides, which are private to it. A browser test guards them.
// Netron is by Lutz Roeder, under the MIT licence. Its files come from the installed package.
import { childKey, type FileKind } from "./messages";
import { moduleLoader, scriptUrl } from "./modules";

// biome-ignore lint/suspicious/noExplicitAny: Netron publishes no types.
type Inner = any;

/** Holds a label's room in the layout until its shape arrives. */
const PLACEHOLDER = "0×000×000×000";

export class EmbeddedNetron {
  private view: Inner;
  private readonly shapes = new Map<string, string>();
  private readonly graphKeys = new Map<Inner, string>();
  private readonly byKey = new Map<string, { target: Inner; graph: Inner }>();
  private edges: { edge: Inner; key: string; stored: string }[] = [];
  private selected: Inner;
  private selecting = Promise.resolve();

  constructor(
    private readonly fetchFile: (kind: FileKind, name: string) => Promise<Uint8Array>,
    private readonly onSelect: (key: string, what: "node" | "value") => void,
  ) {}

  async open(name: string): Promise<void> {
    const read = async (file: string) =>
      new TextDecoder().decode(await this.fetchFile("netron-file", file));
    const load = moduleLoader(read);
    const [content, markup, style, dagre, base, browser, views, grapher] = await Promise.all([
      this.fetchFile("netron-model", ""),
      read("index.html"),
      read("grapher.css"),
      read("dagre.js"),
      load("base.js"),
      load("browser.js"),
      load("view.js"),
      load("grapher.js"),
    ]);
    adoptPage(markup, style);
    const host = quietHost(browser.Host, read, load, dagre);
    const view = new views.View(host);
    await view.start();
    this.labelEdges(grapher.Edge.prototype);
    this.reportSelection(view);

    // Edges are built during `open`, and need their graph's key by then.
    const render = view.render.bind(view);
    view.render = (...parts: Inner[]) => {
      if (this.graphKeys.size === 0) this.index(view.model.modules[0], "");
      this.edges = [];
      return render(...parts);
    };
    await view.open({
      identifier: name,
      stream: new base.BinaryStream(content),
      fetch: async (file: string) =>
        new base.BinaryStream(await this.fetchFile("netron-weight", file)),
      asset: read,
      require: (id: string) => host.require(id),
      error: () => {},
    });
    this.view = view;
  }

  showShapes(shapes: [key: string, shape: string][], fresh: boolean): void {
    if (fresh) this.shapes.clear();
    for (const [key, shape] of shapes) this.shapes.set(key, shape);
    for (const { edge, key, stored } of this.edges) this.relabel(edge, key, stored);
  }

  select(key?: string): void {
    const found = this.byKey.get(key ?? "");
    this.selected = found?.target;
    // One at a time: going to another graph takes a layout.
    this.selecting = this.selecting.then(() => this.goTo(found)).catch(console.error);
  }

  private async goTo(found?: { target: Inner; graph: Inner }): Promise<void> {
    const { view } = this;
    if (!view?.target || found?.target !== this.selected) return;
    if (!found) return view.target.select(null);
    if (!view.target.find(found.target)) {
      const graphs = new Set([found.graph, view.model.modules[0]]);
      await view._updateTarget(
        view.model,
        [...graphs].map((target) => ({ target, signature: null })),
      );
    }
    const drawn = view.target?.find(found.target)?.context;
    view.target?.scrollTo(drawn?.select([found.target]), "instant");
  }

  private index(graph: Inner, graphKey: string): void {
    this.graphKeys.set(graph, graphKey);
    for (const input of graph.inputs) {
      this.byKey.set(childKey(graphKey, input.name), { target: input, graph });
    }
    for (const node of graph.nodes) {
      const keys = outputNames(node).map((name) => childKey(graphKey, name));
      for (const key of keys) this.byKey.set(key, { target: node, graph });
      for (const { type, name, value } of [...(node.attributes ?? []), ...(node.blocks ?? [])]) {
        if (type === "graph" && value && keys[0]) this.index(value, childKey(keys[0], name));
      }
    }
  }

  private labelEdges(prototype: Inner): void {
    const { build, update } = prototype;
    const netron = this;
    prototype.build = function (this: Inner, ...parts: Inner[]) {
      const graphKey = netron.graphKeys.get(this.value?.context.target);
      if (graphKey !== undefined && !this._tunnel) {
        const key = childKey(graphKey, plainName(this.value.value));
        this.live = { edge: this, key, stored: this.label ?? "" };
        netron.edges.push(this.live);
        this.label = netron.shapes.get(key) ?? PLACEHOLDER;
      }
      build.apply(this, parts);
    };
    prototype.update = function (this: Inner) {
      update.call(this);
      if (this.live) netron.relabel(this, this.live.key, this.live.stored);
    };
  }

  /** The live shape in bold; without one, whatever the file states. */
  private relabel(edge: Inner, key: string, stored: string): void {
    const label: SVGTextElement | undefined = edge.labelElement;
    const text = label?.firstElementChild;
    if (!label || !text || edge.x === undefined) return;
    const shape = this.shapes.get(key);
    text.textContent = shape ?? stored;
    text.setAttribute("x", String(edge.width / 2));
    label.style.textAnchor = "middle";
    if (shape) label.dataset.shape = shape;
    else delete label.dataset.shape;
  }

  /** Netron's own sidebar covers most of a narrow frame, so it waits for a second click. */
  private reportSelection(view: Inner): void {
    const intercept = (method: string, what: "node" | "value", nameOf: (item: Inner) => Inner) => {
      const showSidebar = view[method].bind(view);
      view[method] = (item: Inner, ...rest: Inner[]) => {
        const graph = view.target.find(item)?.context.target;
        const graphKey = this.graphKeys.get(graph);
        const known = graphKey !== undefined;
        if (!known || item === this.selected || view._sidebar.identifier)
          showSidebar(item, ...rest);
        this.selected = item;
        if (known) this.onSelect(childKey(graphKey, nameOf(item)), what);
      };
    };
    intercept("showNodeProperties", "node", (node) => outputNames(node)[0]);
    intercept("showConnectionProperties", "value", plainName);
  }
}

/** Netron tells repeated names apart by a suffix after a line break. */
function plainName(value: Inner): string {
  return value.name.split("\n")[0];
}

function outputNames(node: Inner): string[] {
  return node.outputs.flatMap((output: Inner) => output.value.map(plainName)).filter(Boolean);
}

/** Netron's own page, without its scripts and links. */
function adoptPage(markup: string, style: string): void {
  const page = new DOMParser().parseFromString(markup, "text/html");
  for (const element of page.querySelectorAll("script, link, meta[http-equiv]")) element.remove();
  const sheet = document.createElement("style");
  sheet.textContent = `${style} .edge-label[data-shape] { font-weight: 600; }`;
  document.head.append(...page.head.children, sheet);
  document.body.replaceWith(page.body);
  // A link in a model's metadata would take the frame to another site.
  const stayHere = (event: Event) =>
    (event.target as Element).closest("a") && event.preventDefault();
  addEventListener("click", stayHere, true);
  // Netron takes the focus as it loads, which would interrupt typing in the notebook.
  const { focus } = HTMLElement.prototype;
  HTMLElement.prototype.focus = function (options) {
    if (document.hasFocus()) focus.call(this, options);
  };
}

/** A host with no analytics, consent dialog, expiry or network. They all start in `view`. */
function quietHost(
  Host: Inner,
  read: (file: string) => Promise<string>,
  load: (file: string) => Promise<Inner>,
  dagre: string,
): Inner {
  const layoutWorker = scriptUrl(
    `${dagre.replace(/^export .*$/gm, "")}
    onmessage = ({ data }) => {
      dagre.layout(data.nodes, data.edges, data.layout, data.state);
      postMessage(data);
    };`,
  );
  class QuietHost extends Host {
    /** Any type but Netron's own two keeps it from fetching other formats ahead of time. */
    get type() {
      return "Embedded";
    }
    async view(view: Inner) {
      this._view = view;
    }
    async start() {}
    event() {}
    exception() {}
    openURL() {}
    asset = read;
    require = (id: string) => load(`${id.replace("./", "")}.js`);
    worker = () => new Worker(layoutWorker);
  }
  return new QuietHost();
}
