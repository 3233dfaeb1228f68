// Finds tables by what people paste: `p:d.t`, a name in backticks, a shard, a partition, or a glob.

const DATE_WORDS = /yyyy|mm|dd|hh|ss/gi;

function cleanName(text) {
  const name = text.replace(/^bigquery:\/\/(.*?)\/(.*?)\//, "$1.$2.").replaceAll("[*]", "*");
  return name.replace(/[`"']|^\[|\]$|[,;]+$/g, "").replace(/\$\w*$/, "").replaceAll(":", ".");
}

// In linear time, whatever was typed.
function matchesGlob(name, glob) {
  let from = 0;
  return glob.split("*").every((piece) => (from = name.indexOf(piece, from)) >= 0 && (from += piece.length) >= 0);
}

// Whether `word` ends in the name of one of this family's shards.
function namesShard(family, word) {
  const tail = family.match(/(\*|yyyy[-_mdhts0]*)$/i)?.[0];
  if (!tail) return false;
  const date = word.match(new RegExp(`${tail === "*" ? "\\d{8}" : tail.replace(DATE_WORDS, (part) => `\\d{${part.length}}`)}$`));
  return date && `.${family}`.endsWith(`.${word.slice(0, date.index)}${tail}`);
}

// A link may give the name without its project, or as BigQuery's tools spell it. A part of a name is not enough.
function isNameOf(name, text) {
  const [own, asked] = [name.replaceAll(":", "."), cleanName(text.trim())];
  return `.${own}`.endsWith(`.${asked}`) || namesShard(own, asked);
}

function nameFinder(text) {
  const words = text.toLowerCase().trim().split(/\s+/).map(cleanName);
  return (fullName) => {
    const name = fullName.toLowerCase().replaceAll(":", ".");
    return words.every((word) => (word.includes("*") ? matchesGlob(`.${name}`, word[0] === "*" || !word.includes(".") ? word : `.${word}`) : name.includes(word) || namesShard(name, word)));
  };
}
