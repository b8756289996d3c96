// Which words of two texts differ, by their longest common subsequence.

// Scripts that are written without spaces are compared by character.
const WORD = /\s*(?:[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]|[\p{L}\p{M}\p{N}_]+|\S)|\s+/gu;
const MAX_COMPARISONS = 16_000_000;
// Unrelated texts share single words too, so a shorter match is ignored.
const MIN_MATCH_WORDS = 3;

// Each text as a list of [piece, whether it differs].
function difference(left, right) {
  const [a, b] = [left, right].map((whole) => whole.match(WORD) ?? []);
  const [inA, inB] = [a, b].map((words) => new Uint8Array(words.length));
  let start = 0, endA = a.length, endB = b.length;
  for (; start < Math.min(endA, endB) && a[start] === b[start]; start++) inA[start] = inB[start] = 1;
  while (Math.min(endA, endB) > start && a[endA - 1] === b[endB - 1]) inA[--endA] = inB[--endB] = 1;
  if ((endA - start) * (endB - start) <= MAX_COMPARISONS) {
    for (const [i, j, length] of commonRuns(a.slice(start, endA), b.slice(start, endB))) {
      if (length < MIN_MATCH_WORDS) continue;
      inA.fill(1, start + i, start + i + length);
      inB.fill(1, start + j, start + j + length);
    }
  }
  return [pieces(a, inA), pieces(b, inB)];
}

function* commonRuns(a, b) {
  const width = b.length + 1;
  const longest = new Uint16Array((a.length + 1) * width);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1, at = i * width + j; j >= 0; j--, at--) {
      longest[at] = a[i] === b[j]
        ? longest[at + width + 1] + 1
        : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    let length = 0;
    while (i + length < a.length && a[i + length] === b[j + length]) length++;
    if (length) {
      yield [i, j, length];
      i += length;
      j += length;
    } else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
}

function pieces(words, common) {
  const found = [];
  words.forEach((word, at) => {
    if (at && common[at] === common[at - 1]) found.at(-1)[0] += word;
    else found.push([word, !common[at]]);
  });
  return found;
}
