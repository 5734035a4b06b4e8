"""A row function, and the metadata that each engine needs to run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from harness.trial import ParquetOutput

Record: TypeAlias = dict[str, Any]
RowFunction: TypeAlias = Callable[..., Record | list[Record] | None]


@dataclass(frozen=True)
class Workload:
    function: RowFunction | str
    """A callable, or source code that defines `_`."""
    columns: Mapping[str, str]
    """The output columns and their BlockX types."""
    input_columns: Sequence[str] | None = None
    """The columns that `function` reads, or None for all columns."""
    arrow_filter: pc.Expression | None = None
    """The condition under which `function` returns records, translated by hand to an Arrow expression."""
    peer_function_factory: Callable[[], RowFunction] | None = None
    """Creates the function that peers run, for a workload whose `function` calls BlockX APIs."""

    def load_peer_function(self) -> RowFunction:
        """Returns the row function as a callable that runs without BlockX."""
        if self.peer_function_factory:
            return self.peer_function_factory()
        if not isinstance(self.function, str):
            return self.function
        namespace: dict[str, RowFunction] = {}
        exec(self.function, namespace)
        return namespace["_"]

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of a peer's output."""
        arrow_types = {"INT": pa.int64(), "FLOAT": pa.float64()}
        return pa.schema({name: arrow_types.get(type_, pa.string()) for name, type_ in self.columns.items()})

    @property
    def big_integer_columns(self) -> list[str]:
        """The columns that peers must write as decimal strings, because parquet has no integer type wide enough."""
        return [name for name, type_ in self.columns.items() if type_ in ("UINT256", "BIGNUM")]

    def create_udf(self) -> Callable[[Record], Record | None]:
        """Wraps the peer function so that its records match `schema`. The function must return at most one record."""
        function = self.load_peer_function()
        big_integer_columns = self.big_integer_columns

        def transform_row(row: Record) -> Record | None:
            record: Any = function(row)
            if record is not None:
                for name in big_integer_columns:
                    record[name] = str(record[name])
            return record

        return transform_row

    def create_output(self) -> ParquetOutput:
        """Creates the directory `output` in the trial's working directory."""
        directory = Path("output").absolute()
        directory.mkdir()
        return ParquetOutput(directory, list(self.columns))
