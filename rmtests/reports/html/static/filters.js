// The form that narrows the list of cases.

const byId = (id) => document.getElementById(id);
const form = byId("filters");
const fields = form?.elements;
// Characters that a keyboard and a model write differently.
const ALIKE = ["'‘’ʼ", '"“”„', "-‐‑–—−"];
let classes = [], cases = [];

function scopesOf(facets) {
  const scopes = facets.subset ? [facets.subset] : [];
  for (const [name, subsets] of Object.entries(benchOf(facets).subsetGroups)) {
    if (subsets.includes(facets.subset)) scopes.push(name);
  }
  for (const [column, value] of Object.entries(facets.slices)) scopes.push(`${column}.${value}`);
  return scopes;
}

// For each filter, the values that keep a class of cases.
const FACETS = {
  run: ({ run }) => (run ? [run] : []),
  bench: ({ bench }) => [bench],
  scope: scopesOf,
  kind: ({ kinds }) => kinds,
  outcome: ({ outcome, miss }) => (miss ? [outcome, "miss"] : [outcome]),
  change: ({ change }) => (change ? [change] : []),
};

// A value that a link asks for is offered even if no case has it, or the link would show others.
function offer(name, among, wanted, label = String) {
  const values = new Set(among.flatMap(FACETS[name]));
  const sameForAll = values.size < 2 && among.every((facets) => FACETS[name](facets).length === values.size);
  const needless = sameForAll && (!wanted || values.has(wanted));
  if (wanted) values.add(wanted);
  const options = [...values].sort((a, b) => (label(a) < label(b) ? -1 : 1));
  const option = (value) => Object.assign(element("option", label(value)), { value });
  fields[name].replaceChildren(new Option("all", ""), ...options.map(option));
  fields[name].value = wanted;
  fields[name].parentElement.hidden = needless;
}

function setFilters(state) {
  const wanted = (name) => state.get(name) ?? "";
  const inBench = classes.filter(({ bench }) => !wanted("bench") || bench === wanted("bench"));
  offer("run", classes, wanted("run"));
  offer("bench", classes, wanted("bench"));
  offer("scope", inBench, wanted("scope"));
  offer("kind", inBench, wanted("kind"), (kind) => settings.kinds[kind] ?? kind);
  for (const name of ["outcome", "change", "order", "search"]) fields[name].value = wanted(name);
}

function filters() {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
}

function searchPattern() {
  const one = (character) => {
    const alike = ALIKE.find((characters) => characters.includes(character));
    return alike ? `[${alike}]` : character.replace(/[\\^$.*+?()[\]{}|]/, "\\$&");
  };
  const words = fields.search.value.trim().split(/\s+/);
  return words[0] ? new RegExp(words.map((word) => [...word].map(one).join("")).join("\\s+"), "i") : null;
}

async function matching() {
  const [state, pattern] = [filters(), searchPattern()];
  const asked = Object.keys(FACETS).filter((name) => state.has(name));
  const fits = (facets) => asked.every((name) => FACETS[name](facets).includes(state.get(name)));
  const kept = new Set(classes.filter(fits));
  let rows = cases.filter((row) => kept.has(row.facets));
  if (pattern) {
    const hits = await casesWith(pattern);
    rows = rows.filter((row) => hits[row.place] || pattern.test(row.id));
  }
  const margin = (row) => (state.has("order") ? (row.margin ?? Number.MAX_VALUE) : 0);
  return rows.sort((a, b) => margin(a) - margin(b) || b.facets.priority - a.facets.priority);
}
