// Above the panes: the model, what it was given, how the run is going, and what went wrong.
import type { Finding, PreparedInput } from "../protocol";
import type { Store } from "../store";
import { button, count, html, markedUp } from "./dom";

const MARKS = { error: "✖", warning: "⚠", info: "ℹ" };

export function header(store: Store): HTMLElement {
  const { graph, channel } = store;
  const inputs = html("div", { class: "ls-inputs" });
  const progress = html("span", { role: "status" });
  const stop = button("Stop", "Stop the run", () => void channel.request("stop"));
  const again = button("Run again", "Trace the same inputs again", () => {
    channel.request("run-again").catch((error: Error) => {
      progress.textContent = error.message;
    });
  });
  const bar = html("div", { class: "ls-progress" });
  stop.hidden = again.hidden = true;

  store.on("run", ({ fresh }) => {
    const { run, live } = store;
    if (!run) return;
    if (fresh) inputs.replaceChildren(...store.inputs.map(inputLine));
    const tensors = count(live.size, "tensor");
    progress.textContent = {
      tracing: `tracing… ${live.size.toLocaleString("en")} of ${count(run.expected, "tensor")}`,
      traced: `${tensors} traced`,
      failed: `failed, ${tensors} traced`,
      stopped: `stopped after ${tensors}`,
    }[run.state];
    stop.hidden = run.state !== "tracing";
    again.hidden = run.state !== "stopped";
    bar.style.width = run.state === "tracing" ? `${(100 * live.size) / run.expected}%` : "0";
  });
  return html(
    "div",
    { class: "ls-header" },
    html(
      "div",
      { class: "ls-title" },
      html("b", { title: graph.name }, graph.name),
      html("span", {}, `${count(graph.nodes.length, "node")} · `, progress, " ", stop, again),
    ),
    inputs,
    bar,
  );
}

function inputLine({ name, origin, steps, credits, picture }: PreparedInput): HTMLElement {
  const parts = steps.flatMap(({ text, assumed }, index) => {
    const guessed = assumed || origin === "made-up";
    const title = assumed
      ? "Nothing says what the model expects. Set it with ls.image."
      : undefined;
    const step = html("span", { class: guessed ? "ls-assumed" : undefined, title }, text);
    if (assumed) step.append(" (assumed)");
    return [index > 0 ? " · " : "", step];
  });
  return html(
    "div",
    { class: picture ? "ls-input ls-picture" : "ls-input" },
    picture && html("img", { src: picture, alt: `The picture as ${name} gets it` }),
    html(
      "span",
      {},
      html("b", {}, name),
      " ",
      ...parts,
      credits && html("span", { class: "ls-faint" }, ` (${credits})`),
    ),
  );
}

export function findingsBanner(store: Store): HTMLElement {
  const banner = html("div", { class: "ls-findings", role: "alert" });
  store.on("run", () => {
    const { findings = [], error } = store.run ?? {};
    const lines = findings.map((finding) => findingLine(store, finding));
    if (error) lines.push(html("div", { class: "ls-finding ls-error" }, ...markedUp(error)));
    banner.replaceChildren(...lines);
  });
  return banner;
}

function findingLine(store: Store, finding: Finding): HTMLElement {
  const subject = store.subjectOf(finding);
  const line = html(
    "div",
    { class: `ls-finding ls-${finding.severity}`, title: finding.runtime_message ?? undefined },
    html("b", {}, MARKS[finding.severity]),
    html(
      "span",
      {},
      ...markedUp(finding.message),
      html("span", { class: "ls-fix" }, " ", ...markedUp(finding.fix)),
    ),
    subject && html("button", { type: "button" }, "Go there"),
  );
  if (subject) line.addEventListener("click", () => store.select(subject, "link"));
  return line;
}
