// The JupyterLab extension: the side panel, models opened from the file browser, and commands.
import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette, MainAreaWidget, WidgetTracker } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { INotebookTracker, NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { isModel, LOAD, scopeCell } from "./cells";
import { SidePanel } from "./lab/side-panel";
import { FileTab, FileTabFactory, UnreadModelFactory, ViewerTab } from "./lab/tabs";
import { html } from "./views/dom";

/** The viewer's style sheet, bundled. */
declare const STYLE_SHEET: string;

const COMMANDS = {
  showPanel: "layerscope:show-panel",
  openViewer: "layerscope:open-viewer",
  openFile: "layerscope:open-file",
  insertScopeCell: "layerscope:insert-cell",
  insertTensorCell: "layerscope:insert-tensor-cell",
};
const FACTORY = "layerscope";
const FILE_TYPES = { onnx: "ONNX model", mlmodel: "Core ML model" };
// A package is a folder, which JupyterLab gives no file type. Its row's tooltip has its name.
const MODEL_ROWS = [
  ...Object.keys(FILE_TYPES).map((name) => `[data-file-type="${name}"]`),
  '[data-isdir="true"][title*=".mlpackage\\a"]',
];
const icon = new LabIcon({
  name: "layerscope:icon",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161"><path d="M12 2 2 7.5 12 13l10-5.5z"/>
    <path d="m4 11-2 1.1 10 5.5 10-5.5-2-1.1-8 4.4zm0 4.5-2 1.1L12 22l10-5.4-2-1.1-8 4.4z"/></g></svg>`,
});

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  browser: IDefaultFileBrowser | null,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  document.head.append(html("style", {}, STYLE_SHEET));
  const selectedPaths = () =>
    [...(browser?.selectedItems() ?? [])]
      .filter((item) => item.type === "file" || isModel(item.name))
      .map((item) => item.path);
  addFiles(app, restorer, selectedPaths);
  addPanel(app, notebooks, restorer);
  app.commands.addCommand(COMMANDS.insertScopeCell, {
    label: "Insert a %scope Cell",
    caption: "Add a cell that shows the selected model, on the selected inputs",
    isEnabled: () => notebooks.currentWidget !== null,
    execute: () => {
      const notebook = notebooks.currentWidget;
      if (!notebook) return;
      const folder = PathExt.dirname(notebook.context.localPath);
      const paths = selectedPaths().map((path) => PathExt.relative(folder, path));
      const above = notebook.content.widgets.slice(0, notebook.content.activeCellIndex + 1);
      const loaded = above.some((cell) => cell.model.sharedModel.getSource().includes(LOAD));
      insertCell(app, notebook, scopeCell(paths, loaded));
    },
  });
  for (const row of MODEL_ROWS) {
    for (const command of [COMMANDS.openFile, COMMANDS.insertScopeCell]) {
      app.contextMenu.addItem({ command, selector: `.jp-DirListing-item${row}`, rank: 2 });
    }
  }
  for (const command of Object.values(COMMANDS))
    palette?.addItem({ command, category: "layerscope" });
}

function insertCell(app: JupyterFrontEnd, notebook: NotebookPanel, source: string): void {
  NotebookActions.insertBelow(notebook.content);
  notebook.content.activeCell?.model.sharedModel.setSource(source);
  app.shell.activateById(notebook.id);
}

function addTab<Content extends ViewerTab>(app: JupyterFrontEnd, content: Content, label: string) {
  const tab = new MainAreaWidget({ content });
  Object.assign(tab.title, { label, icon, closable: true });
  app.shell.add(tab, "main");
  app.shell.activateById(tab.id);
  return tab;
}

function addFiles(
  app: JupyterFrontEnd,
  restorer: ILayoutRestorer | null,
  selectedPaths: () => string[],
): void {
  const { docRegistry, serviceManager, commands } = app;
  for (const [name, displayName] of Object.entries(FILE_TYPES)) {
    const mimeTypes = ["application/octet-stream"];
    const extensions = [`.${name}`];
    docRegistry.addFileType({
      name,
      displayName,
      extensions,
      mimeTypes,
      icon,
      fileFormat: "base64",
    });
  }
  const tabs = new WidgetTracker<MainAreaWidget<FileTab>>({ namespace: "layerscope-files" });
  const unread = new UnreadModelFactory();
  const fileTypes = Object.keys(FILE_TYPES);
  const factory = new FileTabFactory(
    { name: FACTORY, modelName: unread.name, fileTypes, defaultFor: fileTypes, readOnly: true },
    serviceManager,
  );
  factory.widgetCreated.connect((_, tab) => {
    tab.title.icon = icon;
    void tabs.add(tab);
  });
  docRegistry.addModelFactory(unread);
  docRegistry.addWidgetFactory(factory);
  commands.addCommand(COMMANDS.openFile, {
    label: "Open Model in layerscope",
    caption: "Open the model that is selected in the file browser, on a kernel of its own",
    icon,
    isEnabled: (given) => "path" in given || selectedPaths().some(isModel),
    execute: (given) => {
      const path = String(given.path ?? selectedPaths().find(isModel));
      const open = tabs.find((tab) => tab.content.path === path);
      if (open) return app.shell.activateById(open.id);
      if (!/\.mlpackage$/i.test(path))
        return commands.execute("docmanager:open", { path, factory: FACTORY });
      return tabs.add(addTab(app, new FileTab(path, serviceManager), PathExt.basename(path)));
    },
  });
  void restorer?.restore(tabs, {
    command: COMMANDS.openFile,
    args: ({ content: { path } }) => ({ path }),
    name: ({ content: { path } }) => path,
    when: serviceManager.ready,
  });
}

function addPanel(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  restorer: ILayoutRestorer | null,
): void {
  const { commands, shell } = app;
  const side = new SidePanel(notebooks, {
    openViewer: () => void commands.execute(COMMANDS.openViewer),
    insertTensorCell: () => void commands.execute(COMMANDS.insertTensorCell),
    insertScopeCell: () => void commands.execute(COMMANDS.insertScopeCell),
  });
  const { panel } = side;
  Object.assign(side.title, { icon, caption: "layerscope" });
  shell.add(side, "left", { rank: 450 });
  restorer?.add(side, side.id);
  const selectedId = () =>
    panel.store?.selection?.kind === "group" ? undefined : panel.store?.selection?.id;
  commands.addCommand(COMMANDS.showPanel, {
    label: "Show the layerscope Panel",
    execute: () => shell.activateById(side.id),
  });
  commands.addCommand(COMMANDS.openViewer, {
    label: "Open the Panel's Model in a Tab",
    isEnabled: () => panel.chosen !== undefined,
    execute: () => {
      if (!panel.chosen || !side.kernel) return;
      const { content } = addTab(app, new ViewerTab(), panel.chosen.name);
      content.showViewer(side.kernel, { model: panel.chosen.key }, () =>
        content.showNotice("The kernel that held this model has stopped or restarted."),
      );
    },
  });
  commands.addCommand(COMMANDS.insertTensorCell, {
    label: "Insert a Cell for the Selected Tensor",
    isEnabled: () => selectedId() !== undefined,
    execute: async () => {
      const notebook = notebooks.currentWidget;
      const source = await panel.store?.ask("cell", selectedId());
      if (notebook && source) insertCell(app, notebook, source);
    },
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "layerscope:plugin",
  description: "A side panel and a file viewer for ONNX and Core ML models.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [IDefaultFileBrowser, ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;
