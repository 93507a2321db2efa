// Above the panes: the model, what it was given, how the run is going, and what went wrong.
import type { Finding, PreparedInput } from "../protocol";
import type { Store } from "../store";
import { button, count, html, markedUp } from "./dom";
import { canChange } from "./input-form";

const MARKS = { error: "✖", warning: "⚠", info: "ℹ" };

export function header(store: Store, changeInputs: () => void): HTMLElement {
  const inputs = html("div", { class: "ls-inputs" });
  const change = button("Change inputs", "Another picture, size or preparation", changeInputs);
  const bar = html("div", { class: "ls-progress" });
  change.hidden = true;
  store.on("run", ({ fresh }) => {
    const { run, live } = store;
    if (fresh) inputs.replaceChildren(...store.inputs.map(inputLine));
    change.hidden = !canChange(store);
    bar.style.width = run?.state === "tracing" ? `${(100 * live.size) / run.expected}%` : "0";
  });
  const { name } = store.graph;
  const title = html("div", { class: "ls-title" }, html("b", { title: name }, name), status(store));
  return html("div", { class: "ls-header" }, title, inputs, change, bar);
}

export function status(store: Store): HTMLElement {
  const progress = html("span", { role: "status" });
  const stop = button("Stop", "Stop the run", () => void store.ask("stop"));
  const again = button("", "Trace the model", () => void store.ask("continue"));
  const update = () => {
    const { run, live, pausedAt } = store;
    const tensors = count(live.size, "tensor");
    const done = `${live.size.toLocaleString("en")} of ${count(run?.expected ?? 0, "tensor")}`;
    progress.textContent = {
      tracing: pausedAt ? `paused, ${done}` : `tracing… ${done}`,
      traced: `${tensors} traced`,
      failed: `failed, ${tensors} traced`,
      stopped: `stopped after ${tensors}`,
      none: "not traced",
    }[run?.state ?? "none"];
    stop.hidden = run?.state !== "tracing";
    again.hidden = run !== undefined && run.state !== "stopped";
    again.textContent = run ? "Run again" : "Trace";
  };
  store.on("run", update);
  update();
  const nodes = count(store.graph.nodes.length, "node");
  return html("span", { class: "ls-status" }, `${nodes} · `, progress, " ", stop, again);
}

function inputLine({ name, origin, steps, credits, picture }: PreparedInput): HTMLElement {
  const parts = steps.flatMap(({ text, assumed }, index) => {
    const guessed = assumed || origin === "made-up";
    const title = assumed
      ? "Nothing says what the model expects. Change it here, or with ls.image."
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
  let problem = "";
  const render = () => {
    const { findings = [], error } = store.run ?? {};
    const refusals = [...new Set([problem, error])].flatMap((text) =>
      text
        ? html("div", { class: "ls-finding ls-error" }, html("span", {}, ...markedUp(text)))
        : [],
    );
    banner.replaceChildren(
      ...refusals,
      ...findings.map((finding, at) => findingLine(store, finding, at)),
    );
  };
  store.on("run", render);
  store.on("problem", ({ text }) => {
    if (text === problem) return; // Drawing again would wipe what a repair said.
    problem = text;
    render();
  });
  return banner;
}

function findingLine(store: Store, finding: Finding, at: number): HTMLElement {
  const subject = store.subjectOf(finding);
  const repair = () => store.channel.request("repair", "", { finding: at });
  return findingRow(finding, subject && (() => store.select(subject, "link")), repair);
}

export function findingRow(
  finding: Finding,
  go?: () => void,
  repair?: () => Promise<string>,
): HTMLElement {
  const outcome = html("div");
  const mend = async () => {
    const told = await repair?.().catch((error: Error) => error.message);
    outcome.replaceChildren(...markedUp(told ?? ""));
  };
  const offered = repair && finding.repair;
  const line = html(
    "div",
    { class: `ls-finding ls-${finding.severity}`, title: finding.runtime_message ?? undefined },
    html("b", {}, MARKS[finding.severity]),
    html(
      "span",
      {},
      ...markedUp(finding.message),
      html("span", { class: "ls-fix" }, " ", ...markedUp(finding.fix)),
      outcome,
    ),
    offered ? button("Repair", `${offered.title}, and save a copy`, mend) : "",
    go && html("button", { type: "button", class: "ls-go" }, "Go there"),
  );
  if (go) line.addEventListener("click", go);
  return line;
}
