// The source of cells that layerscope inserts. A file's name stays text in them.

export const LOAD = "%load_ext layerscope";

export function isModel(path: string): boolean {
  return /\.(onnx|mlmodel|mlpackage)$/i.test(path);
}

/** The model first, then its inputs. With no model among `paths`, the user completes the line. */
export function scopeCell(paths: string[], loaded: boolean): string {
  const usable = paths.filter((path) => !/\p{Cc}|\p{Zl}|\p{Zp}/u.test(path));
  const model = usable.find(isModel);
  const words = model ? [model, ...usable.filter((path) => !isModel(path))] : [];
  return `${loaded ? "" : `${LOAD}\n`}%scope ${words.map(quoted).join(" ")}`;
}

function quoted(path: string): string {
  const word = path.startsWith("-") ? `./${path}` : path;
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}
