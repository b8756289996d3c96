// One case in full.

const UNSAFE_IN_QUOTES = /[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const CHANGES = {
  regressed: "regressed since the baseline",
  fixed: "improved since the baseline",
  altered: "changed since the baseline, with the same credit",
};

// `others` are the same case in the page's other runs.
async function caseView(row, others) {
  const numbers = textNumbers(row);
  const loaded = await Promise.all(numbers.map(text));
  const texts = new Map(numbers.map((at, place) => [at, loaded[place]]));
  return [
    title(row),
    ...problems(row, texts),
    byModel(row, others),
    panel("prompt", "Prompt", "", contentView(row.prompt, texts)),
    columnsView(row, texts),
    row.steps.length ? stepsView(row, texts) : responsesView(row, texts),
    ...replies(row, texts),
    rerun(row),
  ].filter(Boolean);
}

function title(row) {
  const slices = Object.entries(row.slices ?? {}).map(([column, value]) => `${column}: ${value}`);
  const facts = [row.run, row.bench, row.subset, row.criterion !== row.subset && row.criterion, ...slices];
  if (row.margin !== null) facts.push(`margin ${number(row.margin)}`);
  if (isGroup(row)) facts.push(...groupFacts(row, row));
  const change = row.change && badge(row.change, `${isGroup(row) && row.change !== "altered" ? "AUC " : ""}${CHANGES[row.change]}`);
  return element(
    "div.stack",
    element("div.inline", element("h3", row.id), outcomeBadge(row), change),
    element("small", dotted(facts)),
  );
}

function problems(row, texts) {
  const found = [texts.get(row.error), ...row.answers.flatMap((a) => [a.advice, a.error])];
  if (row.answers.some((answer) => answer.truncated)) {
    found.push("The input was truncated to the model's maximum length.");
  }
  const isReversed = (x, y) => x.a === y.b && x.b === y.a && x.verdict === y.verdict && ["A", "B"].includes(x.verdict);
  if (row.answers.some((x) => row.answers.some((y) => isReversed(x, y)))) {
    found.push("The judge picked the same position in both orders, so its pick depends on the order.");
  }
  return [...new Set(found.filter(Boolean))].map((problem) => element("p.note", problem));
}

// Each model's result on the case: the baseline, and the other runs of the page.
function byModel(row, others) {
  const { name, baseline } = settings.runs[row.run];
  const stored = !others.length && row.baseline && { scores: [], ...row.baseline, run: baseline };
  if (!stored && !others.length) return null;
  const sides = stored ? [stored, { ...row, run: name }] : [row, ...others].sort((a, b) => a.place - b.place);
  const line = (side) => {
    const facts = dotted(isGroup(row) ? groupFacts(row, side) : answerFacts(row, side));
    if (side === stored && !side.scores.length) facts.push(" ", element("small", "Its scores are not stored."));
    const href = others.includes(side) && `#cases?${withCase(filters(), side)}`;
    const model = href ? Object.assign(element("a", side.run), { href }) : side.run;
    return element("tr", element("th", model), element("td", outcomeBadge(row, side.outcome)), element("td", facts));
  };
  return element("table.models.cards", element("tbody", sides.map(line)));
}

function answerFacts(row, { scores, answers = [] }) {
  return [
    ...scores.map((score, at) => score !== null && `${responseName(row, at).toLowerCase()} ${number(score)}`),
    ...answers.filter(({ kind }) => kind !== "score").map((answer) => finding(row, answer)),
  ];
}

function replies(row, texts) {
  const told = row.answers.filter((answer) => answer.reply !== undefined || answer.kind === "compare");
  return told.map((answer) => {
    const reply = texts.get(answer.reply);
    const agreed = answer.repeat_consistency;
    const aside = finding(row, answer) + (agreed === undefined ? "" : ` Repeats that agree: ${Math.round(100 * agreed)}%.`);
    return reply === undefined ? element("p", aside) : panel("reply", "The model's reply", aside, textBox(reply));
  });
}

function finding(row, answer) {
  const name = (place) => `“${responseName(row, place)}”`;
  if (answer.kind === "score") return row.responses.length > 1 ? `About ${name(answer.response)}.` : "";
  if (answer.kind !== "compare") {
    return Number.isInteger(answer.first_error) ? `First error: ${stepName(answer.first_error)}.` : "";
  }
  const verdict = answer.verdict ? `the verdict is ${answer.verdict}` : "there is no verdict";
  return `With ${name(answer.a)} as A and ${name(answer.b)} as B, ${verdict}.`;
}

function shellWord(word) {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  const bytes = (character) =>
    [...new TextEncoder().encode(character)].map((byte) => spelled(String.fromCharCode(byte)));
  const quoted = word.replaceAll("'", "'\\''");
  return `'${quoted.replace(UNSAFE_IN_QUOTES, (found) => `'$'${bytes(found).join("")}''`)}'`;
}

function rerun(row) {
  const command = settings.runs[row.run].command?.filter((word) => !word.startsWith("--rm-probes="));
  if (!command?.length) return null;
  const cell = row.id.startsWith("-") ? [`--rm-cell=${row.id}`] : ["--rm-cell", row.id];
  const words = [...command, "--rm-probes=none", ...cell].map((word) => element("span", shellWord(word)));
  const line = element("pre.text.command", words.flatMap((word) => [" ", word]).slice(1));
  const copy = element("button", "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(line);
    try {
      await navigator.clipboard.writeText(line.textContent);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected: press Ctrl+C";
    }
  };
  return element("div.stack", element("div.heading", element("h4", "Run this case again"), copy), line);
}
