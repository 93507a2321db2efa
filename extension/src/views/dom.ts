// Building elements. Strings only ever become text nodes, so nothing from a model is markup.

type Attributes = Record<string, string | number | undefined>;
type Child = Node | string | undefined | false;

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== undefined && child !== false));
  return element;
}

export function html<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): SVGElementTagNameMap[Tag] {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(text: string, title: string, action: () => void): HTMLButtonElement {
  const element = html("button", { type: "button", title }, text);
  element.addEventListener("click", action);
  return element;
}

/** Text in which `backticks` mark names. */
export function markedUp(text: string): (Node | string)[] {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
