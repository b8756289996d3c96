// A group of labelled responses to one prompt: which one each model picks, and how it orders them.

const GROUP_OUTCOMES = { correct: "right pick", wrong: "wrong pick", tie: "tied pick" };

const isGroup = (row) => benchOf(row).isGroup;
const hasMixedLabels = (row) => new Set(row.labels).size > 1;

// If all labels are equal, any pick counts as correct, which says nothing about the model.
function outcomeBadge(row, outcome = row.outcome) {
  if (!isGroup(row) || !GROUP_OUTCOMES[outcome]) return badge(outcome);
  if (hasMixedLabels(row)) return badge(outcome, GROUP_OUTCOMES[outcome]);
  if (!row.pass_fail) return badge("inapplicable", "all labels are equal");
  return badge("inapplicable", row.labels[0] ? "every response is right" : "no response is right");
}

// `side` has one model's scores and credit. A group's credit is its AUC.
function groupFacts(row, { scores, credit, outcome }) {
  const facts = [];
  if (scores.length && !scores.includes(null)) {
    const top = Math.max(...scores);
    const picks = [...scores.keys()].filter((at) => scores[at] === top);
    facts.push(picks.length > 1 ? `${picks.length} responses tie for the top score` : `picks response ${picks[0] + 1}`);
  }
  if (hasMixedLabels(row) && credit !== undefined && outcome !== "unscored") facts.push(`AUC ${Number(credit.toFixed(3))}`);
  return facts;
}

// A button for each response leads to its panel. `order` and `panels` have the highest score first.
function groupOverview(row, order, panels) {
  const best = row.pass_fail ? 1 : Math.max(...row.labels);
  const buttons = order.map((place, rank) => {
    const label = row.labels[place];
    const caption = row.pass_fail ? `${place + 1}` : `${place + 1} (label ${number(label)})`;
    const button = element(`button.badge.${label === best ? "correct" : "wrong"}`, caption);
    button.ariaLabel = button.title = `${responseName(row, place)}, ${labelText(row, place)}`;
    button.onclick = () => {
      panels[rank].scrollIntoView();
      panels[rank].querySelector(".text").focus({ preventScroll: true });
    };
    return button;
  });
  const count = row.labels.filter((label) => label === best).length;
  let summary = `${row.pass_fail ? "Right responses" : "Responses with the best label"}: ${count} of ${order.length}.`;
  if (count && hasMixedLabels(row) && !row.scores.includes(null)) {
    const score = row.scores[order.find((place) => row.labels[place] === best)];
    summary += ` The highest of them has rank ${1 + row.scores.filter((other) => other > score).length}.`;
  }
  return panel("overview", "Responses, from the highest score to the lowest", summary, element("div.inline", buttons));
}
