// Netron, in a frame that can reach nothing but this pane.
import { entry, type GraphBody, type GraphNode, type GraphValue } from "../graph/model";
import type { Store } from "../store";
import { button, count, html } from "../views/dom";
import { childKey, type FileKind, type FromFrame, type ToFrame } from "./messages";

/** frame.ts, bundled. */
declare const NETRON_FRAME_SCRIPT: string;

/** Netron takes seconds beyond this many nodes, so it waits for a click. */
const EAGER_NODES = 1000;
const POLICY =
  "default-src 'none'; script-src 'unsafe-inline' blob:; worker-src blob:; " +
  "style-src 'unsafe-inline'; img-src data: blob:; form-action 'none'; base-uri 'none'";

// Each widget is its own copy of this module, and Netron's files are the same for all of them.
const page = globalThis as { layerscopeNetronFiles?: Map<string, Uint8Array> };
page.layerscopeNetronFiles ??= new Map();
const netronFiles = page.layerscopeNetronFiles;

export class NetronPane {
  readonly element = html("div", { class: "ls-netron" });
  onLoad = () => {};
  private readonly notice = html("div", { class: "ls-notice" });
  private readonly bodyKeys = new Map<GraphBody, string | undefined>();
  private port?: MessagePort;

  constructor(private readonly store: Store) {
    this.element.append(this.notice);
    store.on("run", ({ changed, fresh }) => {
      this.sendShapes(
        changed.flatMap((tensor) => store.graph.values[tensor.value] ?? []),
        fresh,
      );
    });
    store.on("selection", ({ origin }) => origin !== "netron" && this.sendSelection());
    store.signal.addEventListener("abort", () => this.port?.close());
  }

  get eager(): boolean {
    return this.store.graph.nodes.length <= EAGER_NODES;
  }

  start(): void {
    const nodes = this.store.graph.nodes.length;
    if (this.eager) {
      this.load();
      return;
    }
    this.element.dataset.netron = "waiting";
    this.notice.replaceChildren(
      button("Open in Netron", "Draw the same model in Netron", () => this.load()),
      html("div", {}, `Netron takes a while on ${count(nodes, "node")}.`),
    );
  }

  private load(): void {
    this.onLoad();
    const script = NETRON_FRAME_SCRIPT.replaceAll("</script", "<\\/script");
    const frame = html("iframe", {
      title: "Netron",
      sandbox: "allow-scripts",
      srcdoc: `<!doctype html><meta http-equiv="Content-Security-Policy" content="${POLICY}"><body><script>${script}</script>`,
    });
    // Also whenever the notebook moves the cell, which reloads the frame.
    frame.addEventListener("load", () => void this.connect(frame));
    this.element.prepend(frame);
  }

  private async connect(frame: HTMLIFrameElement): Promise<void> {
    this.show("loading", "Loading Netron…");
    this.port?.close();
    const { port1, port2 } = new MessageChannel();
    this.port = port1;
    port1.onmessage = ({ data }) => void this.receive(data, port1);
    frame.contentWindow?.postMessage("layerscope", "*", [port2]);
    this.sendShapes([...this.store.live.keys()], true);
    try {
      this.send({ type: "open", name: await this.store.channel.request("netron-model-name") });
    } catch (error) {
      this.show("failed", `Netron cannot open this model: ${(error as Error).message}`);
    }
  }

  private show(state: string, text: string): void {
    this.element.dataset.netron = state;
    this.notice.textContent = text;
  }

  private send(message: ToFrame): void {
    this.port?.postMessage(message);
  }

  private async receive(message: FromFrame, port: MessagePort): Promise<void> {
    if (message.type === "fetch") {
      const answer = await this.fetch(message.kind, String(message.name)).then(
        (bytes) => ({ bytes }),
        (error: Error) => ({ error: error.message }),
      );
      port.postMessage({ type: "file", id: message.id, ...answer } satisfies ToFrame);
    } else if (message.type === "selected") {
      const value = this.store.graph.values.find((v) => this.keyOf(v) === message.key);
      const subject = message.what === "node" && value ? drawnWriter(value) : value;
      if (subject) this.store.select(subject, "netron");
    } else if (message.error) {
      this.show("failed", `Netron cannot open this model: ${message.error}`);
    } else {
      this.show("ready", "");
      this.sendSelection();
    }
  }

  private async fetch(kind: FileKind, name: string): Promise<Uint8Array> {
    const { channel } = this.store;
    if (kind === "netron-model" || kind === "netron-weight") return channel.request(kind, name);
    const bytes = netronFiles.get(name) ?? (await channel.request("netron-file", name));
    netronFiles.set(name, bytes);
    return bytes;
  }

  private sendShapes(values: GraphValue[], fresh: boolean): void {
    if (!this.port) return;
    const shapes = values.flatMap((value): [string, string][] => {
      const [key, tensor] = [this.keyOf(value), this.store.live.get(value)];
      return key !== undefined && tensor ? [[key, tensor.shape]] : [];
    });
    this.send({ type: "shapes", shapes, fresh });
  }

  private sendSelection(): void {
    const { selection } = this.store;
    const subject = selection?.kind === "group" ? selection.leaves[0]?.subject : selection;
    let value = subject?.kind === "node" ? subject.writes[0] : subject;
    // Netron draws a function once, apart from its calls, so the call stands in for its inside.
    while (value && this.keyOf(value) === undefined) value = value.body.owner?.writes[0];
    this.send({ type: "select", key: value && this.keyOf(value) });
  }

  private keyOf({ body, name, drawnAs }: GraphValue): string | undefined {
    if (drawnAs !== undefined) return childKey("", drawnAs);
    const graphKey = entry(this.bodyKeys, body, () => {
      if (!body.owner) return "";
      const [output] = body.kind === "function" ? [] : body.owner.writes;
      const ownerKey = output && this.keyOf(output);
      return ownerKey && childKey(ownerKey, body.name);
    });
    return graphKey === undefined ? undefined : childKey(graphKey, name);
  }
}

/** The node that Netron shows writing it: for a function's result, the call. */
function drawnWriter(value: GraphValue): GraphNode | undefined {
  let node = value.producer;
  while (node && node.body !== value.body && value.drawnAs === undefined) node = node.body.owner;
  return node;
}
