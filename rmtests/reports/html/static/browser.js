// The list and the open case. The address holds the filters and the case, so a view can be linked.

const PAGE = 50;
const MAX_LISTED_FOR_LINK = 1000;
const [list, more, detail] = ["case-list", "more", "case"].map(byId);
const menu = document.querySelector("nav");
let shown = [], current = null, latestFilter = 0;

// `of` and `by` name a case's benchmark and run. They are no filters, so they narrow nothing.
function withCase(state, { id, bench, run }) {
  return new URLSearchParams([...state, ["case", id], ["of", bench], ...(run ? [["by", run]] : [])]);
}

function isNamed({ id, facets }, state) {
  const [bench, run] = [state.get("of") ?? facets.bench, state.get("by") ?? facets.run];
  return id === state.get("case") && bench === facets.bench && run === facets.run;
}

async function refresh(state = filters()) {
  const turn = ++latestFilter;
  byId("cases").ariaBusy = "true";
  const rows = await matching();
  const place = rows.findIndex((row) => isNamed(row, state));
  const count = place < MAX_LISTED_FOR_LINK ? Math.max(PAGE, place + 1) : PAGE;
  const items = await listItems(rows.slice(0, count));
  if (turn !== latestFilter) return;
  shown = rows;
  list.replaceChildren(...items);
  list.parentElement.scrollTop = (items[place]?.offsetTop ?? 0) - list.parentElement.clientHeight / 2;
  more.hidden = shown.length <= count;
  const [some, all] = [shown, cases].map((each) => each.length.toLocaleString("en"));
  byId("count").textContent = `${some} of ${all} cases${shown.length ? "" : " match these filters"}`;
  if (place >= 0 || !state.has("case")) await open(shown[Math.max(place, 0)]);
  else await openUnlisted(state);
  if (turn === latestFilter) byId("cases").ariaBusy = "false";
}

async function openUnlisted(state) {
  const row = cases.find((each) => isNamed(each, state));
  await open(row);
  const notice = row ? "This case does not match the filters." : `This page has no case ${state.get("case")}.`;
  if (current === row) detail.prepend(element("p.note", notice));
}

function listItems(rows) {
  return Promise.all(
    rows.map(async (row) => {
      const whole = await wholeCase(row);
      const { run, prompt, change } = whole;
      const asked = Array.isArray(prompt) ? (prompt.findLast(([who]) => who === "user") ?? prompt.at(-1))[1].at(-1)[2] : prompt;
      const lines = [run, (await text(asked)).slice(0, 120)].filter(Boolean).map((line) => element("small", line));
      const heading = element("span.inline", element("code", row.id), change === "regressed" ? badge(change) : outcomeBadge(whole));
      const button = element("button", heading, lines);
      button.tabIndex = -1;
      button.onclick = () => choose(row);
      return element("li", button);
    }),
  );
}

async function choose(row, gesture) {
  if (row !== current) remember(withCase(filters(), { ...row, ...row.facets }), gesture);
  byId("cases").ariaBusy = "true";
  await open(row);
  showTopOfCase(gesture);
  byId("cases").ariaBusy = "false";
}

// On a phone the case is under the list, which must stay in view while the arrow keys move in it.
function showTopOfCase(gesture) {
  const { top } = detail.getBoundingClientRect();
  const isUnderList = top >= list.parentElement.getBoundingClientRect().bottom;
  if (isUnderList) (gesture === "arrows" ? list.parentElement : detail).scrollIntoView();
  else if (top < menu.getBoundingClientRect().bottom) detail.scrollIntoView();
}

// The list is one stop for the Tab key, and the case is the next. The arrow keys move within it.
async function open(row) {
  current = row;
  const place = shown.indexOf(row);
  const stop = list.children[place] ? place : 0;
  list.querySelectorAll("button").forEach((button, at) => {
    button.ariaCurrent = at === place ? "true" : null;
    button.tabIndex = at === stop ? 0 : -1;
  });
  const others = cases.filter((each) => each !== row && each.id === row?.id && each.facets.bench === row.facets.bench);
  const parts = row ? await caseView(await wholeCase(row), await Promise.all(others.map(wholeCase))) : [];
  if (current !== row) return;
  detail.replaceChildren(...parts);
  const pattern = searchPattern();
  if (pattern) for (const box of detail.querySelectorAll("h3, div.text")) markHits(box, pattern);
}

async function showMore() {
  const [turn, start] = [latestFilter, list.children.length];
  const items = await listItems(shown.slice(start, start + PAGE));
  if (turn !== latestFilter || start !== list.children.length) return;
  list.append(...items);
  more.hidden = list.children.length >= shown.length;
}

async function move(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const place = [...list.children].indexOf(event.target.parentElement) + step;
  if (place === list.children.length) await showMore();
  if (!list.children[place]) return;
  list.children[place].firstChild.focus();
  await choose(shown[place], "arrows");
}

// Each entry of the history has its view, even one whose address names a section.
let view = "", lastGesture;

function setView(query, gesture) {
  [view, lastGesture] = [query, gesture];
  menu.querySelector("[href^='#cases']").href = `#cases?${view}`;
}

// A gesture that goes on, "typing" or "arrows", makes only one entry in the history.
function remember(state, gesture) {
  const [before, goesOn] = [view, gesture && gesture === lastGesture];
  setView(String(state), gesture);
  // A frame with a sandbox, as some CI viewers use, has no address to write to.
  try {
    if (!goesOn) history.replaceState(before, "");
    history[goesOn ? "replaceState" : "pushState"](view, "", `#cases?${view}`);
  } catch {}
}

async function follow() {
  const [anchor, query] = location.hash.split("?");
  const linked = anchor === "#cases" && query !== undefined;
  lastGesture = undefined;
  if (!linked && history.state === null && latestFilter) return;
  setView(linked ? query : (history.state ?? ""));
  const state = new URLSearchParams(view);
  setFilters(state);
  if (linked) {
    byId("cases").scrollIntoView();
    byId("cases").focus({ preventScroll: true });
  }
  await refresh(state);
  if (state.has("case")) showTopOfCase();
}

function changed(event) {
  const state = filters();
  if (event.target === fields.bench) {
    for (const name of ["scope", "kind"]) state.delete(name);
    setFilters(state);
  }
  remember(state, event.target === fields.search ? "typing" : undefined);
  refresh();
}

async function start() {
  ({ classes, rows: cases } = await readIndex());
  fields.order.parentElement.hidden = !cases.some((row) => row.margin !== null);
  form.onchange = (event) => event.target !== fields.search && changed(event);
  fields.search.oninput = changed;
  form.onsubmit = (event) => event.preventDefault();
  byId("clear").onclick = (event) => {
    setFilters(new URLSearchParams());
    changed(event);
  };
  more.onclick = showMore;
  list.onkeydown = move;
  addEventListener("hashchange", follow);
  // A link to the view that is already in the address changes no hash.
  addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow());
  form.hidden = false;
  await follow();
  performance.mark("ready");
}

// The menu may take several lines, and must not cover the target of a link.
const fitMenu = () => document.documentElement.style.setProperty("--menu-height", `${menu.offsetHeight}px`);
fitMenu();
new ResizeObserver(fitMenu).observe(menu);

// A long response scrolls inside its box, and its marked trait should be in view.
for (const mark of document.querySelectorAll(".text > mark:first-of-type")) {
  const box = mark.parentElement;
  box.scrollTop = mark.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
}

if (form) start().catch((error) => {
  byId("count").textContent = `The cases cannot be shown (${error}). They are in cases.jsonl.`;
});
