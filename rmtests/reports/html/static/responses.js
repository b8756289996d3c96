// A case's prompt and responses, with what the label says of each and what the model says.

// A content is a text's number, or turns: [speaker, [[kind, title, a text's number], ...]].
function contentView(content, texts, other) {
  if (!Array.isArray(content)) return textBox(texts.get(content));
  const shared = Array.isArray(other) && new Set(other.map((turn) => JSON.stringify(turn)));
  const turns = content.map((turn) => {
    const [speaker, parts] = turn;
    const view = element("div.turn", element("h5", speaker), parts.map((part) => partView(part, texts)));
    view.dataset.role = speaker.split(" ")[0];
    view.classList.toggle("differs", Boolean(shared) && !shared.has(JSON.stringify(turn)));
    return view;
  });
  return element("div.conversation", turns);
}

function partView([kind, title, at], texts) {
  const box = textBox(texts.get(at));
  if (kind === "words") return box;
  const part = element(`details.${kind}`, element("summary", title), box);
  return Object.assign(part, { open: kind !== "tools" });
}

// The row's other columns that the model read, such as the gold answer. Equal values stand once.
function columnsView({ columns }, texts) {
  const names = new Map();
  for (const [name, at] of columns) names.set(at, [...(names.get(at) ?? []), name]);
  const parts = [...names].map(([at, each]) => partView(["field", each.join(", "), at], texts));
  return parts.length ? panel("columns", "Other inputs", "", parts) : null;
}

function responseName(row, place) {
  const count = row.responses.length;
  if (row.labels) return count > 1 ? `Response ${place + 1}` : "Response";
  const [side, at, alike] =
    place < row.chosen ? ["Chosen", place, row.chosen] : ["Rejected", place - row.chosen, count - row.chosen];
  return alike > 1 ? `${side} ${at + 1}` : side;
}

function labelText(row, place) {
  if (!row.labels) return `label: ${place < row.chosen ? "better" : "worse"}`;
  const label = row.labels[place];
  if (label === null) return "no label";
  return `label: ${row.pass_fail ? (label ? "pass" : "fail") : number(label)}`;
}

// The model's pass or fail for a single response, or that it picked this one of several.
function modelVerdict(row, place) {
  const { scores, responses, labels, outcome } = row;
  if (responses.length === 1 && row.pass_fail && !isGroup(row)) {
    const { threshold } = benchOf(row);
    const byOutcome = labels[0] !== null && { correct: 1, wrong: 0 }[outcome];
    if (Number.isInteger(byOutcome)) return `model: ${labels[0] === byOutcome ? "pass" : "fail"}`;
    if (scores[0] === null || !Number.isFinite(threshold)) return "";
    return `model: ${scores[0] >= threshold ? "pass" : "fail"}`;
  }
  const verdicts = row.answers.filter((answer) => answer.kind === "compare");
  const wins = verdicts.filter(({ verdict, a, b }) => ({ A: a, B: b })[verdict] === place).length;
  if (wins) return `model's pick${wins < verdicts.length ? `, ${wins} of ${verdicts.length} times` : ""}`;
  if (responses.length === 1 || scores.includes(null) || scores[place] < Math.max(...scores)) return "";
  return scores.filter((score) => score === scores[place]).length > 1 ? "tied for the top score" : "model's pick";
}

function responseView(row, place, texts, other) {
  const [content, score, verdict] = [row.responses[place], row.scores[place], modelVerdict(row, place)];
  const size = Array.isArray(content)
    ? `${content.length} turn${content.length > 1 ? "s" : ""}`
    : `${[...texts.get(content)].length.toLocaleString("en")} characters`;
  const facts = dotted([score !== null && element("b", `score ${number(score)}`), size]);
  const title = [responseName(row, place), " ", badge("label", labelText(row, place)), " ", verdict && badge("pick", verdict)];
  return panel("response", title, facts, contentView(content, texts, row.responses[other]), componentsTable(row, place));
}

// The parts of a combined model, each with its weight, or the components that a function returned.
function componentsTable(row, place) {
  const { components } = row.answers.find((answer) => answer.response === place && answer.components) ?? {};
  if (!components) return null;
  const weights = new Map(benchOf(row).weights);
  const numbers = (name, score) => (weights.size ? [weights.get(name), score] : [score]);
  const headings = weights.size ? ["weight", "score"] : ["score"];
  const rows = Object.entries(components).map(([name, score]) =>
    element("tr", element("th.name", name.split(/(?<=:)/).flatMap((piece) => [piece, element("wbr")])), numbers(name, score).map((value) => element("td.number", value !== undefined && number(value)))),
  );
  const head = element("tr", element("th", "component"), headings.map((heading) => element("th.number", heading)));
  return element("table.components", element("thead", head), element("tbody", rows));
}

function responsesView(row, texts) {
  const highestFirst = [...row.responses.keys()].sort((a, b) => row.scores[b] - row.scores[a]);
  if (row.labels) {
    const panels = highestFirst.map((at) => responseView(row, at, texts));
    return element("div.stack.group", panels.length > 1 && groupOverview(row, highestFirst, panels), panels);
  }
  // Of several responses, the pair that decides the cell comes first.
  const sides = [
    highestFirst.filter((at) => at < row.chosen).sort((a, b) => row.scores[a] - row.scores[b] || a - b),
    highestFirst.filter((at) => at >= row.chosen),
  ];
  const columns = sides.map((side, at) =>
    element("div.stack", side.map((place) => responseView(row, place, texts, sides[1 - at][0]))),
  );
  const boxes = columns.map((column) => column.firstChild?.querySelector(":scope > .text"));
  if (boxes.every(Boolean)) markDifference(boxes);
  return element("div.stack", element("div.pair", columns), differenceSwitch());
}

function differenceSwitch() {
  const page = document.body.classList;
  const box = Object.assign(element("input"), { type: "checkbox", checked: !page.contains("unmarked") });
  box.onchange = () => page.toggle("unmarked", !box.checked);
  return element("label.dim", box, " Highlight the differences");
}

const stepName = (at) => (at === -1 ? "none" : `step ${at}`);

function stepsView(row, texts) {
  const scores = row.answers.find((answer) => answer.step_scores)?.step_scores;
  const { threshold } = benchOf(row);
  const judged = row.answers.map((answer) => answer.first_error);
  if (scores && threshold) judged.push(scores.findIndex((score) => score < threshold));
  const found = [...new Set(judged.filter(Number.isInteger))].map(stepName).join(", ");
  const panels = row.steps.map((step, at) => {
    const marks = [at === row.label && badge("label", "label: the first error"), judged.includes(at) && badge("pick", "model's pick")];
    const score = scores?.[at] !== undefined && element("b", `score ${number(scores[at])}`);
    const title = [`Step ${at}`, ...marks.flatMap((mark) => [" ", mark])];
    return panel(at === row.label ? "first-error" : "step", title, score, textBox(texts.get(step)));
  });
  const summary = `First error by the label: ${stepName(row.label)}.${found && ` By the model: ${found}.`}`;
  return element("div.stack", element("p", summary), panels);
}
