// Two panes with a divider that the pointer or the arrow keys move.
import { html } from "./dom";

const KEY_STEPS: Record<string, number> = {
  ArrowLeft: -0.05,
  ArrowUp: -0.05,
  ArrowRight: 0.05,
  ArrowDown: 0.05,
};

export function split(
  direction: "columns" | "rows",
  first: HTMLElement,
  second: HTMLElement,
  initialShare: number,
): { element: HTMLElement; setShare(share: number): void } {
  const columns = direction === "columns";
  const divider = html("div", {
    class: "ls-divider",
    role: "separator",
    tabindex: 0,
    "aria-orientation": columns ? "vertical" : "horizontal",
    "aria-label": "Resize the panes",
  });
  const element = html("div", { class: `ls-split ls-${direction}` }, first, divider, second);
  let share = 0;
  const setShare = (wanted: number) => {
    share = Math.min(Math.max(wanted, 0), 1);
    first.style.flex = `${share * 100} 1 0`;
    second.style.flex = `${(1 - share) * 100} 1 0`;
    divider.setAttribute("aria-valuenow", (share * 100).toFixed());
  };
  setShare(initialShare);

  divider.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    divider.setPointerCapture(event.pointerId);
    element.classList.add("ls-dragging"); // Netron's frame would swallow the pointer.
  });
  divider.addEventListener("lostpointercapture", () => element.classList.remove("ls-dragging"));
  divider.addEventListener("pointermove", (event) => {
    if (!divider.hasPointerCapture(event.pointerId)) return;
    const { left, top, width, height } = element.getBoundingClientRect();
    setShare(columns ? (event.clientX - left) / width : (event.clientY - top) / height);
  });
  divider.addEventListener("dblclick", () => setShare(initialShare));
  divider.addEventListener("keydown", (event) => {
    const step = KEY_STEPS[event.key];
    if (step === undefined) return;
    event.preventDefault();
    setShare(share + step);
  });
  return { element, setShare };
}
