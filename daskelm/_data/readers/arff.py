"""Weka's ARFF, dense and sparse, and KEEL's dialect of it. SciPy's reader takes neither sparse rows nor strings."""

import re
from dataclasses import dataclass

from daskelm._data import vocabulary as words
from daskelm._data.annotations import distinct_names, require_distinct, table_of, typed
from daskelm._data.contents import Contents, ReadOptions
from daskelm._data.spool import DenseSpool
from daskelm._data.tables.lines import Lines, open_lines
from daskelm._data.tables.numbers import NotANumber, is_number, parse_numbers
from daskelm._errors import DataError, listing, require_choice, warn

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)", re.I)
FIELD = re.compile(rf"((?:{QUOTED}|[^,\t%])*+)([,\t]\s*|%.*|$)")
MISSING = ("?", "<null>")


@dataclass(frozen=True)
class Attribute:
    name: str
    is_numeric: bool
    levels: tuple[str, ...] = ()  # of a nominal one

    @property
    def omitted(self) -> str:
        """What a sparse row means by leaving it out."""
        return self.levels[0] if self.levels else "0" if self.is_numeric else "?"


def read_arff(location: str, options: ReadOptions) -> Contents:
    with open_lines(location, options.encoding) as lines:
        attributes, inputs, outputs = _read_header(lines, location)
        described = _sample_columns(attributes, inputs, outputs, options)
        genes = [at for at in range(len(attributes)) if at not in described]
        if not genes:
            raise DataError(f"{location} has no numeric attribute beside its class, so it holds no matrix.")
        values, columns = DenseSpool(len(genes), genes_in_rows=False), {at: list[str]() for at in sorted(described)}
        for number, line in lines:
            if line.strip()[:1] in ("", "%"):
                continue
            place = f"{location}, line {number}"
            cells = _cells(line.strip(), attributes, place)
            try:
                values.add(parse_numbers([cells[at] for at in genes], ".")[None])
            except NotANumber as error:
                at = genes[error.position]
                raise DataError(f"{place}: {attributes[at].name} is {cells[at]!r}, not a number. Correct it.") from None
            for at, column in columns.items():
                column.append(_checked(cells[at], attributes[at], place))
    if not values.n_added:
        raise DataError(f"{location} has no rows after @data, so it holds no matrix. Check the export.")
    names = distinct_names(attributes[at].name for at in columns)
    annotations = dict(zip(names, columns.values(), strict=True))
    if options.id_column is not None:
        require_choice("id_column", options.id_column, names)
    id_column = options.id_column or next((name for name in names if words.is_id_heading(name) and len(name) > 1), "")
    ids = annotations.pop(id_column, None)
    samples = table_of(ids or values.n_added, {name: typed(cells) for name, cells in annotations.items()})
    require_distinct(samples.index, location)
    notes = (f"These attributes describe the samples, and are not genes: {listing(names, 8)} (--annotation).",)
    gene_table = table_of(attributes[at].name for at in genes)
    return Contents(values.finished(), samples, gene_table, location, "KEEL" if inputs or outputs else "ARFF", notes)


def _read_header(lines: Lines, location: str) -> tuple[list[Attribute], list[str], list[str]]:
    attributes, roles = list[Attribute](), {"@input": list[str](), "@output": list[str]()}
    for number, line in lines:
        keyword, *rest = line.split(maxsplit=1) or ["%"]
        keyword = keyword.lower()
        if keyword == "@data" and attributes:
            return attributes, roles["@input"], roles["@output"]
        if keyword.removesuffix("s") in roles:
            roles[keyword.removesuffix("s")] += map(_unquoted, _split("".join(rest)))
        elif (match := ATTRIBUTE.match(line.strip())) and match[2].lower() != "relational":
            levels = tuple(map(_unquoted, _split(match[2][1:-1]))) if match[2].startswith("{") else ()
            is_numeric = all(map(is_number, levels)) if levels else match[2].lower() in ("numeric", "real", "integer")
            attributes.append(Attribute(_unquoted(match[1]), is_numeric, levels))
        elif keyword != "@relation" and not keyword.startswith("%"):
            raise DataError(f"{location}, line {number}: expected a plain @attribute, or @data. Correct the line.")
    raise DataError(f"{location} has no @data, so it holds no matrix. Download it again.")


def _sample_columns(
    attributes: list[Attribute], inputs: list[str], outputs: list[str], options: ReadOptions
) -> set[int]:
    """Neither format need mark its class. It is then the last attribute, unless that is a number and another is not."""
    named = {*outputs, *(options.annotations or ()), *options.hints.columns, options.id_column}
    words_at = [at for at, attribute in enumerate(attributes) if not attribute.is_numeric]
    chosen = {*words_at, *(at for at, attribute in enumerate(attributes) if attribute.name in named)}
    if options.annotations is None:
        chosen |= {at for at, a in enumerate(attributes) if a.name.lower() in ("class", "label", "id")}
        if not outputs and (attributes[-1].levels or not any(attributes[at].levels for at in chosen)):
            chosen.add(len(attributes) - 1)
    if unused := [attributes[at].name for at in words_at if attributes[at].name in inputs]:
        warn(f"These inputs are not numbers, so training does not use them: {listing(unused)}.")
    return chosen


def _split(text: str) -> list[str]:
    if not re.search("['\"%\t]", text):
        return text.split(",")
    fields = []
    for match in FIELD.finditer(text):
        fields.append(match[1])
        if match[2][:1] in ("", "%"):
            break
    return fields


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def _cells(line: str, attributes: list[Attribute], place: str) -> list[str]:
    if line.endswith("}") and (weighted := re.search(r"\{[\d.eE+ -]+\}$", line)) and weighted.start():
        warn("The file gives its rows weights, which training does not use.")
        line = line[: weighted.start()].rstrip(", \t")
    if line.startswith("{") and line.endswith("}"):
        cells = [attribute.omitted for attribute in attributes]
        for entry in filter(str.strip, _split(line[1:-1])):
            index, _, value = entry.strip().partition(" ")
            if not (index.isdecimal() and len(index) < 10 and int(index) < len(cells) and value):
                raise DataError(f"{place}: {entry!r} is not an attribute's number and a value. Correct it.")
            cells[int(index)] = _unquoted(value)
        return cells
    cells = _split(line)
    cells = line.split() if len(cells) == 1 else cells
    if len(cells) == len(attributes) + 1 and not cells[-1].strip():
        cells.pop()
    if len(cells) != len(attributes):
        raise DataError(f"{place}: {len(cells):,} values for {len(attributes):,} attributes. Mend the line.")
    return list(map(_unquoted, cells))


def _checked(cell: str, attribute: Attribute, place: str) -> str:
    if cell in MISSING:
        return ""
    if attribute.levels and cell not in attribute.levels:
        raise DataError(
            f"{place}: {attribute.name} is {cell!r}, which is not among {listing(attribute.levels)}. Correct it."
        )
    return cell
