"""A table of floats, standardized, split and shuffled, beside DuckDB and Polars."""

from functools import partial

from benchmarks import tables
from benchmarks.comparison import Comparison, Contender, program
from benchmarks.programs import builds

PEERS = {
    "DuckDB": (builds.with_duckdb, "duckdb", tables.read_parquet),
    "Polars": (builds.with_polars, "polars", tables.read_arrow),
}


def table(settings):
    simulated = tables.Table(files=22, file_rows=settings.scaled(500_000, 50), columns=28)
    arguments = settings.input("table", simulated.write), settings.out, simulated.columns
    ours = [
        Contender(
            f"daskshard {layout}",
            program(builds.with_daskshard, *arguments, layout),
            against=(list(PEERS),),
            check=partial(simulated.check_prepared, tables.read_shards),
        )
        for layout in ("batches", "rows")
    ]
    peers = [
        Contender(
            name,
            program(build, *arguments),
            ours=False,
            needs=module,
            check=partial(simulated.check_prepared, read),
        )
        for name, (build, module, read) in PEERS.items()
    ]
    title = f"Standardize, split and shuffle {simulated.rows:,} rows of {simulated.columns} floats"
    yield Comparison(title, ours + peers)
