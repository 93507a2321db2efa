// Changing what the model gets: the picture and its preparation, or the sizes of made-up inputs.
import type { PictureSettings, PreparedInput } from "../protocol";
import type { Store } from "../store";
import { button, chooser, field, html } from "./dom";

/** Jupyter silently drops a message of over 10 MB. */
const PART_BYTES = 4 << 20;

export function inputForm(store: Store): { element: HTMLElement; toggle(): void } {
  const element = html("div", { class: "ls-form", role: "dialog", "aria-label": "Inputs" });
  element.hidden = true;
  const render = () => {
    if (element.hidden) return;
    const focused = element.querySelector(":focus")?.ariaLabel;
    const axes = new Map(store.inputs.flatMap((input) => input.axes ?? []));
    const sizes = [...axes].map(([key, size]) =>
      row(
        key,
        number(key, size, 0, (to) => store.ask("change-size", key, { size: to })),
      ),
    );
    const pictures = store.inputs.filter((input) => input.takesPicture);
    element.replaceChildren(
      html(
        "div",
        { class: "ls-form-title" },
        html("b", {}, "Inputs"),
        button("✕", "Close", toggle),
      ),
      ...pictures.flatMap((input) => pictureRows(store, input)),
      ...sizes,
    );
    for (const control of element.querySelectorAll<HTMLElement>("[aria-label]")) {
      if (control.ariaLabel === focused) control.focus();
    }
  };
  const toggle = () => {
    element.hidden = !element.hidden;
    render();
  };
  store.on("run", ({ fresh }) => fresh && render());
  store.on("problem", ({ text }) => text && render()); // The refused value must not stay.
  element.addEventListener("keydown", ({ key }) => key === "Escape" && toggle());
  return { element, toggle };
}

export function canChange({ inputs }: Store): boolean {
  return inputs.some((input) => input.takesPicture || input.axes?.length);
}

/** A picture dropped on the viewer goes to the first input that takes one. */
export function acceptDrops(root: HTMLElement, store: Store): void {
  const taker = () => store.inputs.find((input) => input.takesPicture);
  const mark = (on: boolean) => root.classList.toggle("ls-dropping", on);
  root.addEventListener("dragover", (event) => {
    if (!taker() || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    mark(true);
  });
  root.addEventListener("dragleave", () => mark(false));
  root.addEventListener("drop", (event) => {
    const [input, file] = [taker(), event.dataTransfer?.files[0]];
    mark(false);
    if (!input || !file) return;
    event.preventDefault();
    event.stopPropagation();
    void sendPicture(store, input.name, file);
  });
}

async function sendPicture(store: Store, input: string, file: File): Promise<void> {
  try {
    for (let offset = 0; offset < file.size; offset += PART_BYTES) {
      const part = await file.slice(offset, offset + PART_BYTES).arrayBuffer();
      await store.channel.request("upload", "", { offset }, part);
    }
    await store.ask("change-picture", input, { file: file.name });
  } catch (error) {
    store.emit("problem", { text: (error as Error).message });
  }
}

function pictureRows(store: Store, { name, settings }: PreparedInput): HTMLElement[] {
  const file = field(
    `Picture for ${name}`,
    { type: "file", accept: "image/*,.heic,.heif", hidden: "" },
    (own) => {
      if (own.files?.[0]) void sendPicture(store, name, own.files[0]);
    },
  );
  const pick = button("Pick a picture…", "Or drop one on the viewer", () => file.click());
  const first = row(name, pick, file, html("span", { class: "ls-faint" }, "or drop one"));
  if (!settings) return [first];
  const picture = html("img", {
    alt: `The picture as ${name} gets it`,
    title: "Click for its real size",
  });
  picture.addEventListener("click", () => picture.classList.toggle("ls-life-size"));
  store.channel.request("input-picture", name).then(
    (source) => picture.setAttribute("src", source),
    () => picture.remove(),
  );
  const change = (options: object) => store.ask("change-picture", name, options);
  return [first, ...settingRows(settings, change), html("div", { class: "ls-exact" }, picture)];
}

function settingRows(settings: PictureSettings, change: (options: object) => void): HTMLElement[] {
  const { size, openSides, batch, scalings } = settings;
  const side = (label: string, at: 0 | 1) =>
    Object.assign(
      number(label, size[at], 1, (to) => change({ size: size.with(at, to) })),
      { disabled: !openSides[at] },
    );
  const choice = (label: string, key: "fit" | "align" | "order" | "scaling", values: string[]) => {
    const caption = (value: string) => (key === "order" ? value.toUpperCase() : value);
    const choices = values.map((value) => [value, caption(value) || "default"] as const);
    return chooser(label, choices, settings[key], (value) => change({ [key]: value }));
  };
  const rows = [
    row("size", side("Width", 0), "×", side("Height", 1)),
    batch !== null &&
      row(
        "batch",
        number("Batch", batch, 1, (to) => change({ batch: to })),
      ),
    row(
      "fit",
      choice("Fit", "fit", ["letterbox", "stretch", "crop"]),
      choice("Align", "align", ["center", "top-left"]),
    ),
    scalings.length > 0 &&
      row(
        "pixels",
        choice("Channel order", "order", ["", "rgb", "bgr"]),
        choice("Scale", "scaling", ["", ...scalings]),
      ),
  ];
  return rows.filter((element) => element !== false);
}

function number(label: string, value: number, min: number, change: (to: number) => void) {
  return field(label, { type: "number", value, min }, (own) => change(own.valueAsNumber));
}

function row(label: string, ...content: (Node | string)[]): HTMLElement {
  return html("div", { class: "ls-form-row" }, html("span", { title: label }, label), ...content);
}
