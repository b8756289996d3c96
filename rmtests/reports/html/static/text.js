// Texts on the page. They enter it only as text nodes.

// Control characters and bidirectional overrides, which could hide or reorder what a text says.
const UNPRINTABLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;
const MAX_MARKED_HITS = 200;

function spelled(character) {
  const code = character.charCodeAt(0);
  return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
}

// `element("p.note", "Words", child)`. Children that are false or undefined are left out.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const child of children.flat().filter(Boolean)) {
    made.append(child instanceof Node ? child : String(child).replace(UNPRINTABLE, spelled));
  }
  return made;
}

const badge = (kind, label = kind) => element(`span.badge.${kind}`, label);
const number = (value) => String(Number(value.toPrecision(6)));
const textBox = (content) => Object.assign(element("div.text", content), { tabIndex: 0 });
// Facts with dots between them. A line breaks between two facts, and not inside a number.
const dotted = (facts) => facts.filter(Boolean).flatMap((fact) => [" · ", element("span.fact", fact)]).slice(1);

function panel(kind, title, aside, ...body) {
  const heading = element("div.heading", element("h4", title), element("small", aside));
  return element(`div.stack.${kind}`, heading, ...body);
}

function markedPiece([piece, differs]) {
  if (!differs) return [piece];
  const words = piece.trimStart() || piece;
  return [piece.slice(0, piece.length - words.length), element("mark", words)];
}

function markDifference(boxes) {
  difference(...boxes.map((box) => box.textContent)).forEach((marked, side) =>
    boxes[side].replaceChildren(...marked.flatMap(markedPiece)),
  );
}

// A hit may run across the marks of a difference, so each text node gets its own share of it.
function markHits(box, pattern) {
  const hits = [...box.textContent.matchAll(new RegExp(pattern, "gi"))].slice(0, MAX_MARKED_HITS);
  const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  const nodes = [];
  for (let start = 0; hits.length && walker.nextNode(); start += walker.currentNode.length) {
    nodes.push([walker.currentNode, start]);
  }
  for (const { index, 0: found } of hits.reverse()) {
    for (const [node, start] of nodes) {
      const [from, to] = [Math.max(index - start, 0), Math.min(index + found.length - start, node.length)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(element("mark.hit"));
    }
  }
  if (!hits.length) return;
  const folded = box.closest("details");
  if (folded) folded.open = true;
  box.scrollTop = Math.max(0, box.querySelector(".hit").offsetTop - box.clientHeight / 2);
}

for (const pair of document.querySelectorAll(".compared")) {
  markDifference([...pair.querySelectorAll(".text")]);
}
