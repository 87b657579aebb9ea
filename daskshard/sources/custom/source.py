"""Files that a function of your own reads."""

from __future__ import annotations

import copy
import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import Locations, declaration, tag
from daskshard.core.schema import Schema
from daskshard.core.user_code.options import ModuleFolder, Reference, check_function_name
from daskshard.sources.base import Description, Input, Piece, Source
from daskshard.sources.custom.choosing import choose_files
from daskshard.sources.custom.numpy_files import NUMPY_KIND, NumPyReader
from daskshard.sources.custom.readers import SMALLER_PIECES, Reader, UsersReader
from daskshard.sources.file_source import FileSource
from daskshard.sources.files import Search
from daskshard.sources.kinds import Kind

NUMPY = "numpy"  # job files hold it for good. Without a colon, it is no function's name


@dataclass(frozen=True)
class _FirstOptions:
    """Puts `read` before `fields`: a dataclass starts with the options of its last base."""

    paths: Locations
    read: Reference


@declaration
class Custom(FileSource, _FirstOptions):
    """Files that a function of your own reads, or NumPy's .npy and .npz files.

    The function gets a file's local path, and must give the same rows at every call: a dataframe,
    a dict of arrays with the rows first, or one array, whose field is ``x``. A list of arrays is a
    ragged field. What is lazy, such as a memory map or an h5py dataset, is read piece by piece.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        Which files and fields are read, as for `Parquet`.
    read
        ``module:function``, or in Python any callable. The module may lie beside the job file.
        ``numpy`` reads .npy and .npz files.
    folder
        Where to look for the module first: by default, the job file's or the working folder.

    Examples
    --------
    >>> import pandas as pd
    >>> pd.DataFrame({"fare": [7.5, 9.0]}).to_csv("fares.csv", index=False)
    >>> daskshard.plan(daskshard.Job(Custom("fares.csv", pd.read_csv))).fields
    {'fare': 'float64'}
    """

    _: KW_ONLY
    folder: ModuleFolder = None
    type: Literal["custom"] = tag("custom")

    kind: ClassVar[Kind] = NUMPY_KIND
    smaller_pieces: ClassVar[str] = SMALLER_PIECES
    describes_by_reading: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if callable(self.read):
            from daskshard.core.user_code.finding import UserCode

            # The option stays JSON data, so only the reader holds the callable.
            code = UserCode.of_callable(self.read, role="reader")
            vars(self).update(read=code.name, _reader=UsersReader(code))
        elif self.read == NUMPY:
            vars(self).update(folder=None)  # so that the job is the same in a file anywhere
        else:
            check_function_name(self.read)

    @cached_property
    def _reader(self) -> Reader:
        if self.read == NUMPY:
            return NumPyReader()
        from daskshard.core.user_code.finding import UserCode

        return UsersReader(UserCode.of_name(str(self.read), self.folder, role="reader"))

    def _find(self) -> Search:
        if self.read == NUMPY:
            return super()._find()
        return choose_files(self.paths, self.pattern, self.order)

    def refresh(self) -> None:
        self._reader.refresh()

    def dependencies(self) -> dict[str, str]:
        return self._reader.digests()

    def surveyed_content(self, pieces: Sequence[Piece]) -> list[str]:
        return [hashlib.sha256(piece.detail[1]).hexdigest() for piece in pieces if piece.detail]

    def for_tasks(self) -> Source:
        self.dependencies()  # finds the function, so that no file is blamed if it isn't there
        light = copy.copy(self)  # `replace` would lose a callable
        vars(light).update(paths=self.paths[:1], _reader=self._reader.for_run(secrets.token_hex(8)))
        return light

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        from daskshard.sources.custom.pieces import describe

        return describe(self._reader, input, self.wanted(input), piece_bytes, exact)

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        from daskshard.sources.custom.pieces import read_rows

        return read_rows(self._reader, piece, self.wanted(piece.input), schema)
