// Where the arrow keys lead from a box.
import { HEADER_HEIGHT, type ItemShape, type Scene } from "../graph/scene";

const DIRECTIONS: Record<string, [dx: number, dy: number]> = {
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
};

export function isArrow(key: string): boolean {
  return key in DIRECTIONS;
}

/** The nearest box or group header that way. Straight ahead counts as nearer. */
export function neighbour(scene: Scene, from: ItemShape, key: string): ItemShape | undefined {
  const [dx, dy] = DIRECTIONS[key] ?? [0, 0];
  let best: ItemShape | undefined;
  let least = Infinity;
  for (const shape of scene.byItem.values()) {
    const across = shape.x + shape.width / 2 - (from.x + from.width / 2);
    const down = shape.y - from.y;
    const ahead = dx * across + dy * down;
    const gap = Math.max(shape.x - (from.x + from.width), from.x - (shape.x + shape.width), 0);
    const aside = dx ? Math.abs(down) : gap + Math.abs(across) / 100;
    const distance = ahead + 3 * aside;
    if (ahead >= HEADER_HEIGHT / 2 && distance < least) [best, least] = [shape, distance];
  }
  return best;
}
