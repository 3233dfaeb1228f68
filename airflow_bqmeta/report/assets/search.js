// Finds tables by what people paste: `p:d.t`, a name in backticks, a shard, a partition, or a glob.

// How a family's name spells the date of its shards.
const DATE_SPELLING = /\*$|UNIXTIME|(?:(?:DD|MM)[-_ ]?){2}YYYY(?:[-_ T]*(?:HH|MM|SS))*|YYYY(?:[-_ T]*(?:MM|DD|HH|SS))*/i;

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
  const spelling = family.match(DATE_SPELLING)?.[0];
  if (!spelling) return false;
  const digits = spelling.replace(/\*|UNIXTIME|YYYY|MM|DD|HH|SS/gi, (part) => `\\d{${{ "*": 8, unixtime: 10 }[part.toLowerCase()] || part.length}}`);
  const undated = (date) => word.slice(0, date.index) + spelling + word.slice(date.index + date[0].length);
  return [...word.matchAll(new RegExp(digits, "g"))].some((date) => `.${family}`.endsWith(`.${undated(date)}`));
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
