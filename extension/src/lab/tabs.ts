// The viewer in a tab of the main area: on a notebook's kernel, or for a file on one of its own.
import { PathExt } from "@jupyterlab/coreutils";
import {
  ABCWidgetFactory,
  type DocumentRegistry,
  DocumentWidget,
  TextModelFactory,
} from "@jupyterlab/docregistry";
import type { ServiceManager, Session } from "@jupyterlab/services";
import { Widget } from "@lumino/widgets";
import { button, html, notice } from "../views/dom";
import { mountViewer } from "../views/viewer";
import { type Connection, isGone, openChannel, startServing } from "./kernel";

export class ViewerTab extends Widget {
  private showing = new AbortController();

  constructor() {
    super();
    this.addClass("ls-tab");
    this.addClass("ls-theme");
  }

  /** `afterwards` is called if the kernel restarts or ends. */
  showViewer(
    kernel: Connection,
    wanted: Parameters<typeof openChannel>[1],
    afterwards: () => void,
  ): void {
    const { signal } = this.restart();
    const watch = (_: unknown, status: Connection["status"]) => isGone(status) && afterwards();
    kernel.statusChanged.connect(watch);
    kernel.disposed.connect(afterwards);
    signal.addEventListener("abort", () => {
      kernel.statusChanged.disconnect(watch);
      kernel.disposed.disconnect(afterwards);
    });
    this.node.replaceChildren(mountViewer(openChannel(kernel, wanted, signal), signal));
  }

  showNotice(text: string, ...more: Node[]): void {
    this.restart();
    const element = notice(text);
    element.append(html("div", {}, ...more));
    this.node.replaceChildren(element);
  }

  override dispose(): void {
    this.showing.abort();
    super.dispose();
  }

  private restart(): AbortController {
    this.showing.abort();
    this.showing = new AbortController();
    return this.showing;
  }
}

export class FileTab extends ViewerTab {
  private session?: Session.ISessionConnection;

  constructor(
    readonly path: string,
    private readonly services: ServiceManager.IManager,
  ) {
    super();
    void this.open();
  }

  private async open(kernelName?: string): Promise<void> {
    const { sessions, kernelspecs, contents } = this.services;
    // Its kernel starts in the model's folder. After a reload of the page it is still there.
    const [path, name] = [
      `${this.path}.layerscope`,
      PathExt.basename(contents.localPath(this.path)),
    ];
    const retry = (text: string) => {
      const specs = Object.values(kernelspecs.specs?.kernelspecs ?? {});
      const choices = specs.flatMap((spec) =>
        spec?.language === "python"
          ? button(
              `Open on ${spec.display_name}`,
              "Start this kernel",
              () => void this.open(spec.name),
            )
          : [],
      );
      this.showNotice(text, ...choices);
    };
    this.showNotice(`Starting a kernel for \`${name}\`…`);
    try {
      await this.services.ready;
      if (kernelName) await this.end();
      const running = await sessions.findByPath(path);
      const kernel = { name: kernelName ?? kernelspecs.specs?.default };
      this.session = running
        ? sessions.connectTo({ model: running })
        : await sessions.startNew({ path, name, type: "layerscope", kernel });
      const connection = this.session.kernel;
      const isServing = connection && (await startServing(connection, true));
      if (this.isDisposed) return await this.end();
      if (!isServing) return retry("layerscope is not installed in this kernel.");
      this.showViewer(connection, { path: `./${name}` }, () => retry("The kernel has stopped."));
    } catch (error) {
      retry(`Cannot start a kernel: ${(error as Error).message}`);
    }
  }

  private async end(): Promise<void> {
    const { session } = this;
    this.session = undefined;
    if (session && !session.isDisposed) await session.shutdown().catch(() => {});
  }

  override dispose(): void {
    super.dispose();
    void this.end();
  }
}

/** The kernel reads the file. The browser must not fetch what may be gigabytes. */
export class UnreadModelFactory extends TextModelFactory {
  override get name(): string {
    return "layerscope-unread";
  }

  override get fileFormat(): null {
    return null;
  }
}

export class FileTabFactory extends ABCWidgetFactory<DocumentWidget<FileTab>> {
  constructor(
    options: DocumentRegistry.IWidgetFactoryOptions<DocumentWidget<FileTab>>,
    private readonly services: ServiceManager.IManager,
  ) {
    super(options);
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget<FileTab> {
    // The context holds none of the file, so saving it would empty the model.
    context.model.readOnly = true;
    Object.assign(context, { save: async () => {}, saveAs: async () => false });
    return new DocumentWidget({ content: new FileTab(context.path, this.services), context });
  }
}
