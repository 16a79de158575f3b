"""`--where`: one SQL condition on the input's own columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from trajfeed.shards.errors import UsageError
from trajfeed.shards.sources import sql
from trajfeed.shards.sources.rows import FILE_COLUMN, list_names, simple
from trajfeed.shards.sources.values.numbers import to_text


def mentioned(
    condition: str, names: Sequence[str], roles: Mapping[str, str]
) -> dict[str, list[str]]:
    """The columns that `condition` mentions, each with the ways that it spells them.

    A column also answers to its role, such as `lat`, unless another column has that name.
    """
    by_word = {FILE_COLUMN: FILE_COLUMN, "entityid": roles.get("entity"), **roles}
    by_word |= {simple(name): name for name in names}
    columns: dict[str, list[str]] = {}
    for quoted, bare in re.findall(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|([^\W\d]\w*)""", condition):
        word = quoted.replace('""', '"') or bare
        if name := word and (word if word in names else by_word.get(simple(word))):
            spellings = columns.setdefault(name, [])
            spellings += [word] * (word.lower() not in map(str.lower, spellings))
    return columns or {FILE_COLUMN: [FILE_COLUMN]}  # a table needs a column to have rows


@dataclass(frozen=True)
class Where:
    condition: str
    columns: Mapping[str, list[str]]
    names: Sequence[str]  # all of the input's, for messages

    def test(self, values: Mapping[str, pa.Array], zone: str) -> pa.BooleanArray:
        """True, false or null for each row. The condition can read no file and no setting."""
        with sql.connect(zone=zone) as connection:
            try:
                try:
                    result = sql.evaluate(connection, self.condition, self._table(values))
                except (duckdb.BinderException, duckdb.ConversionException) as error:
                    # An id of digits was taken for a number, but the condition wants text.
                    text = {k: to_text(v) if v.type == pa.int64() else v for k, v in values.items()}
                    try:
                        result = sql.evaluate(connection, self.condition, self._table(text))
                    except duckdb.Error:
                        raise error from None
            except duckdb.Error as error:
                types = ", ".join(f"{name} is {array.type}" for name, array in values.items())
                cause = str(error).splitlines()[0].rstrip(".!")
                missing = "not found" in cause
                hint = f"The columns are {list_names(self.names)}" if missing else f"Here {types}"
                raise UsageError(f"--where {self.condition!r} fails: {cause}. {hint}.") from None
        if result.type != pa.bool_() or len(result) != len(next(iter(values.values()))):
            raise UsageError(f"--where {self.condition!r} must be true or false for each row.")
        return result

    def _table(self, values: Mapping[str, pa.Array]) -> pa.Table:
        return pa.table(
            {word: values[name] for name, words in self.columns.items() for word in words}
        )
