"""What a build is to leave in its folder, and what that makes of a dataset which is there."""

from __future__ import annotations

from dataclasses import dataclass

from daskshard.core.storage.files import Folder
from daskshard.core.wording import listing
from daskshard.engine.output.handover import damaged_files
from daskshard.errors import DaskshardError
from daskshard.format import descriptions
from daskshard.format.manifest import Manifest, Origin
from daskshard.job.job import Job
from daskshard.planning import appending
from daskshard.planning.base import Base
from daskshard.planning.origin import changes

_REPLACE = "Replace it with --overwrite, or choose another folder."


@dataclass(frozen=True)
class Goal:
    """A job's dataset, from the inputs of an origin. The flags are arguments of `build`."""

    job: Job
    origin: Origin
    overwrite: bool
    append: bool

    def find(self, folder: Folder) -> Manifest | Base | None:
        """Return the folder's dataset if it is up to date, or as a `Base` if it is to grow.

        Raise if it is in the way.
        """
        manifest = Manifest.find(folder, to_replace=self.overwrite)
        if self.overwrite:
            return None
        if manifest is None:
            if (writer := descriptions.other_writer(folder)) is None:
                return None
            raise DaskshardError(f"{folder} holds a dataset that {writer} wrote. {_REPLACE}")
        base, origin = Base(manifest, folder), self.origin
        if self.append:
            origin = appending.with_its_statistics(self.job, base, origin)
        found = changes(manifest.origin, origin)
        if found and self.append:
            appending.require_appendable(self.job, base, origin)
        grows = self.append and bool(appending.new_files(base, origin))
        # What else an append lets pass changes no old row, but lists are checked only with rows.
        if found and not (grows or (self.append and not self._has_lists)):
            raise DaskshardError(
                f"{folder} holds a dataset from other inputs or options: {listing(found, 4)}. "
                f"{self._ways_out(base)}"
            )
        if len(manifest.skipped_files) > self.job.skip_bad_files and not grows:
            problem = f"that leaves out the bad files {listing(manifest.skipped_files, 4)}"
        elif damaged := damaged_files(manifest, folder):
            problem = f"with files missing or cut short: {listing(damaged, 4)}"
        else:
            return base if grows else manifest
        raise DaskshardError(f"{folder} holds a dataset {problem}. {_REPLACE}")

    @property
    def _has_lists(self) -> bool:
        return bool(self.job.split and self.job.split.rows)

    def _ways_out(self, base: Base) -> str:
        job, origin = self.job, self.origin
        hazard = appending.rebuild_hazard(job, base, origin)
        if appending.new_files(base, origin) and not appending.obstacle(job, base, origin):
            return (
                f"{hazard}Add the new files with --append, which leaves the old rows as they are, "
                "or replace it with --overwrite."
            )
        return hazard + _REPLACE
