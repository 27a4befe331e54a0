// Text in, plain data out. Nothing here touches the page.

const MOST_CHARACTERS = 1_000_000;
const [FEWEST_LEADS, MOST_LEADS] = [3, 5];
const LEAST_WEIGHT = 4; // a lighter clue only says that a cause is common

// Undo what terminals, logs and forums do to a traceback.
function clean(text) {
  return text
    .normalize("NFKC")
    .replace(/(?:\x1b|\\x1b|\\u001b|␛)\[[\d;]*m|\p{Cf}/gu, "")
    .replace(/\\[nr]/g, " ")
    .replace(/\[(?:rank|default) ?\d+\]:|^(?:E |[> ]+)|[\u2500-\u257f\\*`]/gm, "");
}

// With the spaces gone, it does not matter where the lines were wrapped.
function parts(text) {
  const tight = text.replace(/\s+/g, "");
  const versions = /isatversion(\d+)[;,]?expectedversion(\d+)/i.exec(tight);
  const opening = tight.search(/modifiedbyanin-?placeoperation|variablesneededforgradientcomputation/i);
  if (!versions && opening < 0) return null;
  const near = versions ? tight.slice(Math.max(0, versions.index - 250), versions.index) : tight.slice(opening, opening + 300);
  const last = (pattern) => [...near.matchAll(pattern)].at(-1);
  const tensor = last(/\[([\w.]*(?:Tensor|Type))\[([^[\]]*)\]/g);
  const made = last(/output\d+of(?:struct|class)?([\w:<>]+)/g);
  return {
    type: tensor?.[1],
    shape: tensor?.[2].split(",").filter(Boolean),
    node: made?.[1],
    version: versions && Number(versions[1]),
    expected: versions && Number(versions[2]),
    saver: /Errordetectedin([\w:]+)\./.exec(tight)?.[1],
  };
}

// "ReluBackward0" gives "Relu". From torch 2.13, "SumBackward1" is "Sum1", but "Exp2" is itself.
function operationOf(node) {
  const name = node.replace(new RegExp(KNOWN.affixes, "g"), "");
  return [name, name.replace(/\d$/, "")].find((each) => Object.hasOwn(KNOWN.operations, each)) ?? name;
}

const known = (op) => (Object.hasOwn(KNOWN.operations, op) ? KNOWN.operations[op] : { traits: ["unlisted"] });

function traitsOf({ type, shape, node, version, expected, saver }, text) {
  const op = node && operationOf(node);
  const integer = /Long|Int|Short|Byte|Char|Bool/.test(type);
  const rank = shape?.length;
  const traits = {
    integer,
    float: type && !integer,
    leaf: type && !node && version !== null,
    // Torch numbers its own nodes, where it gives them a suffix.
    custom: op && known(op).traits.includes("unlisted") && !/Backward\d/.test(node),
    vector: rank === 1,
    matrix: rank === 2,
    kernel: rank >= 3 && shape.slice(2).every((size) => size <= 11),
    transposed: rank === 2 && ["AsStrided", "T"].includes(op),
    "written-before": expected > 0,
    // A faulty loop fails in its first steps, when a weight has had few writes.
    "often-written": expected > 4,
    // An optimizer may write twice in a step, as AdamW does.
    "several-writes": version - expected > 2,
    "retain-graph": /retain_graph\s*=\s*True/.test(text),
    distributed: /\[(rank|default) ?\d+\]|DistributedDataParallel|torch.distributed|torchrun/.test(text),
    "saved-by-BatchNorm": /BatchNorm/.test(saver),
  };
  return new Set([...Object.keys(traits).filter((name) => traits[name]), ...(op ? [op, ...known(op).traits] : [])]);
}

function rankLeads(traits) {
  const holds = (term) => (term[0] === "!" ? !traits.has(term.slice(1)) : term.split("|").some((name) => traits.has(name)));
  const heaviestFirst = (a, b) => b.weight - a.weight;
  const fitting = KNOWN.leads.flatMap((lead) =>
    lead.clues
      .filter((clue) => clue.when.split(" ").filter(Boolean).every(holds))
      .sort(heaviestFirst)
      .slice(0, 1)
      .map((clue) => ({ ...clue, lead })),
  );
  return fitting.sort(heaviestFirst).filter(({ weight }, n) => n < (weight < LEAST_WEIGHT ? FEWEST_LEADS : MOST_LEADS));
}

// Torch rewords its errors, and fills them with names and shapes. Most runs of three words survive.
function triples(text) {
  const words = text.toLowerCase().replace(/['’-]/g, "").match(/[a-z]+/g) ?? [];
  return new Set(words.slice(2).map((word, n) => `${words[n]} ${words[n + 1]} ${word}`));
}

function sibling(text) {
  const pasted = triples(text);
  const matches = KNOWN.entries.flatMap((entry) =>
    entry.wordings.map(triples).map((wording) => {
      const shared = [...wording].filter((triple) => pasted.has(triple)).length;
      const enough = shared >= 8 || (shared >= 2 && shared >= 0.6 * Math.min(wording.size, pasted.size));
      // One message can contain another, so what is missing counts a little too.
      return { entry, score: enough ? shared - (wording.size - shared) / 1000 : 0 };
    }),
  );
  return matches.filter(({ score }) => score > 0).sort((a, b) => b.score - a.score)[0]?.entry;
}

function decode(pasted) {
  if (!pasted.trim()) return { kind: "empty" };
  if (pasted.length > MOST_CHARACTERS) return { kind: "long" };
  const text = clean(pasted);
  const message = parts(text);
  if (message) return { kind: "inplace", message, leads: rankLeads(traitsOf(message, pasted)) };
  const entry = sibling(text);
  return entry ? { kind: "sibling", entry } : { kind: "other" };
}
