// The JupyterLab extension: from a model in the file browser to a cell that shows it.
import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { INotebookTracker, NotebookActions } from "@jupyterlab/notebook";
import { LOAD, scopeCell } from "./cells";

const INSERT_CELL = "layerscope:insert-cell";
const FILE_TYPES = { onnx: "ONNX model", mlmodel: "Core ML model" };

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  browser: IDefaultFileBrowser | null,
  palette: ICommandPalette | null,
): void {
  for (const [name, displayName] of Object.entries(FILE_TYPES)) {
    app.docRegistry.addFileType({
      name,
      displayName,
      extensions: [`.${name}`],
      mimeTypes: ["application/octet-stream"],
      fileFormat: "base64",
    });
  }
  app.commands.addCommand(INSERT_CELL, {
    label: "Insert a %scope Cell",
    caption: "Add a cell that shows the selected model, on the selected inputs",
    isEnabled: () => notebooks.currentWidget !== null,
    execute: () => {
      const panel = notebooks.currentWidget;
      if (!panel) return;
      const folder = PathExt.dirname(panel.context.localPath);
      const files = [...(browser?.selectedItems() ?? [])].filter(
        (item) => item.type === "file" || /\.mlpackage$/i.test(item.name),
      );
      const paths = files.map((file) => PathExt.relative(folder, file.path));
      const above = panel.content.widgets.slice(0, panel.content.activeCellIndex + 1);
      const loaded = above.some((cell) => cell.model.sharedModel.getSource().includes(LOAD));
      NotebookActions.insertBelow(panel.content);
      panel.content.activeCell?.model.sharedModel.setSource(scopeCell(paths, loaded));
      app.shell.activateById(panel.id);
    },
  });
  // A package is a folder, which JupyterLab gives no file type. Its row's tooltip has its name.
  const rows = [
    ...Object.keys(FILE_TYPES).map((name) => `[data-file-type="${name}"]`),
    '[data-isdir="true"][title*=".mlpackage\\a"]',
  ];
  for (const row of rows) {
    app.contextMenu.addItem({
      command: INSERT_CELL,
      selector: `.jp-DirListing-item${row}`,
      rank: 2,
    });
  }
  palette?.addItem({ command: INSERT_CELL, category: "layerscope" });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "layerscope:plugin",
  description: "Inserts cells that open ONNX and Core ML models in layerscope.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [IDefaultFileBrowser, ICommandPalette],
  activate,
};

export default plugin;
