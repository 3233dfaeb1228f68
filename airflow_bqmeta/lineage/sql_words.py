"""What a query reads from, by its words alone. It serves where the parser lacks some syntax."""

from typing import NamedTuple

_BEFORE_A_SOURCE = {"FROM", "JOIN"}
_AFTER_THE_SOURCES = {"SELECT", "WHERE", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "|>"}
_PUNCTUATION = {"(", ")", ",", "|>", ";"}


class Source(NamedTuple):
    name: str
    is_call: bool  # of a table function
    may_be_column: bool  # it begins with a word that may be an alias, as in `o.items`


def sources_in(sql: str) -> list[Source]:
    words = _words(sql)
    aliases = {word.strip("`").lower() for word in words}
    sources, is_next = [], False
    clauses = [""]  # for each open bracket, the clause that it is in
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        key = word.upper()
        if word == "(":
            clauses.append("FROM" if is_next else before.upper() * (before.upper() == "EXTRACT"))
        elif word == ")":
            clauses, is_next = clauses[:-1] or [""], False
        elif key in _BEFORE_A_SOURCE:
            is_next = clauses[-1] != "EXTRACT" and before.upper() != "DISTINCT"
            clauses[-1] = "FROM" if is_next else clauses[-1]
        elif word == ",":
            is_next = clauses[-1] == "FROM"
        elif key in _AFTER_THE_SOURCES or (is_next and key == "WITH"):
            clauses[-1], is_next = key, False
        elif is_next or (before, key) == ("|>", "CALL"):
            name, is_next = word.replace("`", "").strip("[]"), False
            is_call = key == "CALL" or (after == "(" and key != "UNNEST")
            may_be_column = word[0] not in "`[" and name.partition(".")[0].lower() in aliases
            name = name.replace(":", ".") if word[0] == "[" else name  # as legacy SQL spells it
            sources.append(Source(name, is_call, may_be_column))
            aliases.add(name.rpartition(".")[2].lower())
    return sources


def _words(sql: str) -> list[str]:
    """Without comments. Tokens that touch are one word, as those of `my-shop.raw.orders` are."""
    import sqlglot

    try:
        tokens = sqlglot.tokenize(sql, "bigquery")
    except sqlglot.errors.TokenError:
        return []
    words, end = list[str](), -1
    for token in tokens:
        text = sql[token.start : token.end + 1]
        last = words[-1].upper() if words else "("
        is_apart = last in _PUNCTUATION | _BEFORE_A_SOURCE or text in _PUNCTUATION
        is_apart |= text.upper() in _BEFORE_A_SOURCE and not last.endswith(".")
        if not is_apart and (token.start == end or text == "." or last.endswith(".")):
            words[-1] += text
        else:
            words += text.split()[:1] if text[0].isalpha() else [text]  # `GROUP BY` is one token
        end = token.end + 1
    return words
