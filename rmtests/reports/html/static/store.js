// The cases and texts that the page carries, unpacked as they are needed.

async function unpack(holder) {
  const binary = atob(holder.content.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

const settings = JSON.parse(document.getElementById("settings").textContent);
const blocks = [...document.querySelectorAll("template.block")].map((holder) => ({
  holder,
  firstCase: Number(holder.dataset.case),
  firstText: Number(holder.dataset.text),
}));

const benchOf = (row) => settings.runs[row.run].benches[row.bench];
const contentOf = (block) => (block.content ??= unpack(block.holder));

// Every case as a row of the list, and the classes of cases that the filters cannot tell apart.
async function readIndex() {
  const { classes, cases } = await unpack(document.querySelector("template.index"));
  const rows = cases.map((row, place) => ({ place, id: row[0], facets: classes[row[1]], margin: row[2] }));
  return { classes, rows };
}

async function wholeCase({ place, id, facets, margin }) {
  const block = blocks.findLast(({ firstCase }) => firstCase <= place);
  return { place, id, margin, ...facets, ...(await contentOf(block)).details[place - block.firstCase] };
}

async function text(number) {
  const block = blocks.findLast(({ firstText }) => firstText <= number);
  return (await contentOf(block)).texts[number - block.firstText];
}

// For each case, whether any of its texts has the pattern.
async function casesWith(pattern) {
  const contents = await Promise.all(blocks.map(contentOf));
  const hits = contents.flatMap(({ texts }) => texts.map((each) => pattern.test(each)));
  const hit = (detail) => textNumbers(detail).some((number) => hits[number]);
  return contents.flatMap(({ details }) => details.map(hit));
}

function textNumbers({ prompt, columns, responses, steps, error, answers }) {
  const within = (content) => (Array.isArray(content) ? content.flatMap(([, parts]) => parts.map((part) => part[2])) : content);
  const numbers = [...[prompt, ...responses].flatMap(within), ...columns.map(([, at]) => at), ...steps, error, ...answers.map((a) => a.reply)];
  return numbers.filter(Number.isInteger);
}
