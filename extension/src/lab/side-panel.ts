// The side panel in JupyterLab. It follows the active notebook, through restarts of its kernel.
import { type INotebookTracker, NotebookActions } from "@jupyterlab/notebook";
import { Widget } from "@lumino/widgets";
import { Panel, type PanelActions } from "../views/panel";
import { type Connection, isGone, openChannel, startServing, watchModels } from "./kernel";

export class SidePanel extends Widget {
  readonly panel: Panel;
  /** The kernel whose models are listed. */
  kernel?: Connection;
  private following = new AbortController();

  constructor(
    private readonly notebooks: INotebookTracker,
    actions: PanelActions,
  ) {
    super();
    this.id = "layerscope-panel";
    this.panel = new Panel(actions);
    this.node.append(this.panel.element);
    notebooks.currentChanged.connect(() => this.follow());
    NotebookActions.executed.connect(() => void this.look());
    this.follow();
  }

  protected override onAfterShow(): void {
    void this.look();
  }

  private follow(): void {
    this.following.abort();
    this.following = new AbortController();
    this.kernel = undefined;
    const context = this.notebooks.currentWidget?.sessionContext;
    this.panel.showEmpty(context !== undefined);
    if (!context) return;
    const { signal } = this.following;
    const changed = () => this.follow();
    const restarted = (_: unknown, status: Connection["status"]) => isGone(status) && changed();
    context.kernelChanged.connect(changed);
    context.statusChanged.connect(restarted);
    signal.addEventListener("abort", () => {
      context.kernelChanged.disconnect(changed);
      context.statusChanged.disconnect(restarted);
    });
    void this.look();
  }

  /** While the panel is hidden, it asks nothing of any kernel. */
  private async look(): Promise<void> {
    const kernel = this.notebooks.currentWidget?.sessionContext.session?.kernel;
    const { signal } = this.following;
    if (!kernel || this.kernel || !this.isVisible || isGone(kernel.status)) return;
    const isServing = await startServing(kernel, false).catch(() => false);
    if (!isServing || signal.aborted || this.kernel) return;
    this.kernel = kernel;
    watchModels(kernel, signal, (models) =>
      this.panel.showModels(models, (model, own) => openChannel(kernel, { model }, own)),
    );
  }
}
