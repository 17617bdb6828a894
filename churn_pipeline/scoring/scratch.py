"""The base's rows between the steps of a run: Arrow files by shard, which are mapped into memory and not loaded."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import feather

from churn_pipeline.files import replacing
from churn_pipeline.history.shards import Shard
from churn_pipeline.project import Project


@dataclass(frozen=True)
class Scratch:
    folder: Path

    def write(self, name: str, shard: Shard, rows: pd.DataFrame) -> None:
        with replacing(self.folder / f"{name}-{shard.index}.arrow") as unfinished:
            feather.write_feather(
                pa.Table.from_pandas(rows, preserve_index=False), unfinished, "uncompressed", chunksize=len(rows) or 1
            )

    def read(self, name: str, *shards: Shard) -> pa.Table:
        tables = [feather.read_table(self.folder / f"{name}-{each.index}.arrow", memory_map=True) for each in shards]
        return pa.concat_tables(tables, promote_options="permissive")


@contextmanager
def new_scratch(project: Project) -> Iterator[Scratch]:
    # Windows cannot remove a file that is still mapped. The cache's pruning then does.
    with tempfile.TemporaryDirectory(dir=project.cache / "spill", ignore_cleanup_errors=True) as name:
        Path(name).chmod(project.cache.stat().st_mode)  # workers write here too
        yield Scratch(Path(name))
