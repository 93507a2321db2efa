// Running Netron's ES modules from text, since the frame can fetch nothing by URL.

const STATIC_IMPORT = /^(import .* from )'\.\/([\w-]+\.js)';/gm;
const DYNAMIC_IMPORT = /\bimport\('\.\/([\w-]+\.js)'\)/g;

export function scriptUrl(source: string): string {
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

/** An `import()` for file names, which points each module's own imports at blobs too. */
export function moduleLoader(read: (name: string) => Promise<string>) {
  const urls = new Map<string, Promise<string>>();
  const link = async (name: string): Promise<string> => {
    const source = await read(name);
    const needed = [...source.matchAll(STATIC_IMPORT)].map((match) => match[2] as string);
    const found = await Promise.all(needed.map(urlOf));
    return scriptUrl(
      source
        .replace(STATIC_IMPORT, (_, start, file) => `${start}'${found[needed.indexOf(file)]}';`)
        .replace(DYNAMIC_IMPORT, "importNetronModule('$1')"),
    );
  };
  const urlOf = (name: string): Promise<string> => {
    const url = urls.get(name) ?? link(name);
    urls.set(name, url);
    return url;
  };
  const importNetronModule = async (name: string) => import(await urlOf(name));
  Object.assign(globalThis, { importNetronModule });
  return importNetronModule;
}
