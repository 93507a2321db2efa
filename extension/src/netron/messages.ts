// What crosses the one port between the viewer and Netron's sandboxed frame.

export type FileKind = "netron-file" | "netron-model" | "netron-weight";

/**
 * Both sides name a tensor by its graph's key and its own name, and a node by its first output.
 * The main graph's key is empty; a subgraph's is its node's key and its attribute's name.
 */
export function childKey(parent: string, name: string): string {
  return `${parent}\0${name}`;
}

export type ToFrame =
  | { type: "open"; name: string }
  | { type: "shapes"; shapes: [key: string, shape: string][]; fresh: boolean }
  | { type: "select"; key?: string }
  | { type: "file"; id: number; bytes?: Uint8Array; error?: string };

export type FromFrame =
  | { type: "fetch"; id: number; kind: FileKind; name: string }
  | { type: "opened"; error?: string }
  | { type: "selected"; key: string; what: "node" | "value" };
