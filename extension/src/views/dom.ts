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

/** `choices` are values with their captions. */
export function chooser(
  label: string,
  choices: (readonly [value: string, caption: string])[],
  chosen: string,
  choose: (value: string) => void,
): HTMLSelectElement {
  const options = choices.map(([value, caption]) => html("option", { value }, caption));
  const element = html("select", { "aria-label": label, title: label }, ...options);
  element.value = chosen;
  element.addEventListener("change", () => choose(element.value));
  return element;
}

/** An input that reports once its value is committed. */
export function field(
  label: string,
  attributes: Attributes,
  change: (element: HTMLInputElement) => void,
): HTMLInputElement {
  const element = html("input", { "aria-label": label, ...attributes });
  let reported = element.value;
  const report = () => {
    const isTyped = element.type === "text" || element.type === "number";
    if (isTyped && element.value === reported) return;
    reported = element.value;
    change(element);
  };
  element.addEventListener("change", report);
  // A notebook keeps Enter from committing it.
  element.addEventListener("keydown", ({ key }) => key === "Enter" && report());
  return element;
}

export function notice(text: string): HTMLElement {
  return html("div", { class: "ls-notice" }, ...markedUp(text));
}

/** Text in which `backticks` mark names. */
export function markedUp(text: string): (Node | string)[] {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
