"""A build's hold on its output folder, from the first check to the commit.

Everything unfinished is in `OUT/.build/`. `state.json` there says what the work is for, and
`commit.json`, once the new dataset is whole, what is left to move. Each step of a commit can be
repeated, so the next build finishes one that was cut short.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from daskshard.core.declarations import as_data, checker
from daskshard.core.storage.drivers import OBJECT_STORES
from daskshard.core.storage.files import Folder
from daskshard.core.storage.inventory import Inventory, names_below, parents_of, subfolders
from daskshard.core.storage.names import BUILD, is_inside
from daskshard.core.storage.probing import is_folder, real_path, status
from daskshard.core.storage.remote import TEMPORARY_ENDING
from daskshard.core.storage.urls import is_url, protocol_of
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.version import __version__
from daskshard.core.wording import listing
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.output.goal import Goal
from daskshard.engine.output.handover import Handover, LostFiles
from daskshard.engine.output.lease import Lease
from daskshard.errors import DaskshardError, warn
from daskshard.format import descriptions
from daskshard.format.manifest import Manifest, Origin
from daskshard.planning.base import Base
from daskshard.planning.origin import changes, differs_only_in_inputs

_STATE, _COMMIT = "state.json", "commit.json"
# Work is taken up only by its own version. The number rises when checkpoints or staged rows change.
_WORK_VERSION = f"{__version__}/3"
_WORK, _COPY = r"work-[0-9a-f]{12}", r"data-[0-9a-f]{12}"
_OURS = re.compile(rf"{_WORK}/|{_STATE}|{_COMMIT}")  # other programs have a .build too


def refuse_holding_input(folder: Folder, origin: Origin) -> None:
    """Refuse an output that is a file, or a folder that holds any of the input."""
    if folder.local and status(folder.url) and not is_folder(folder.url):
        raise DaskshardError(f"The output {folder} is a file. Name a folder.")
    real_folder = functools.cache(real_path)

    def spellings(path: str) -> set[str]:
        if is_url(path):
            return {path}
        found, (parent, name) = status(path, follow=False, skip_closed=True), os.path.split(path)
        if found and stat.S_ISREG(found.st_mode):  # then its folder's one answer serves
            return {path, os.path.join(real_folder(parent), name)}
        return {path, real_path(path)}

    roots = tuple(f"{root.rstrip('/')}/" for root in spellings(str(folder)))
    found = side_by_side(spellings, origin.inputs, remote=False)
    for path, own in zip(origin.inputs, found, strict=True):
        if any(spelling.startswith(roots) for spelling in own):
            raise DaskshardError(
                f"The output folder {folder} holds the input {path}. Choose another folder."
            )


@contextlib.contextmanager
def holding(folder: Folder) -> Iterator[Lease]:
    """Keep other builds out of an output folder for the block, and leave nothing empty behind."""
    existed = not folder.local or is_folder(folder.url)
    try:
        with Lease(folder / BUILD / "leases", folder).held() as lease:
            _remove_folders(folder / BUILD, _COPY)  # of a build that was killed
            yield lease
    finally:
        (folder / BUILD).remove_if_empty()
        if not existed:
            folder.remove_if_empty()


@contextlib.contextmanager
def room_for_a_copy(folder: Folder) -> Iterator[Folder]:
    """Yield a place for a user's computed data in a folder that is held.

    No later attempt can use it: only computing the data again shows that it is unchanged.
    """
    copy = folder / BUILD / f"data-{secrets.token_hex(6)}"
    try:
        copy.create()
        yield copy
    finally:
        with contextlib.suppress(DaskshardError):  # the next build removes it
            copy.remove_all()


def _remove_folders(hidden: Folder, pattern: str) -> None:
    for name in subfolders(hidden):
        if re.fullmatch(pattern, name):
            (hidden / name).remove_all()


class Workspace:
    """An output folder that this build holds.

    Its dataset is `finished` if that is up to date, and the `base` if it is appended to.
    """

    def __init__(self, folder: Folder, origin: Origin, lease: Lease) -> None:
        self.folder, self.origin, self._lease = folder, origin, lease
        self._hidden = folder / BUILD
        self._state: dict[str, Any] = self._read(_STATE) or {}
        self.finished: Manifest | None = None
        self.base: Base | None = None

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Folder, goal: Goal, lease: Lease) -> Iterator[Workspace]:
        """Work in a folder that is held. After a failure, keep whatever a next attempt can use."""
        workspace = cls(folder, goal.origin, lease)
        workspace._take_up(goal)
        try:
            yield workspace
        except BaseException:
            with contextlib.suppress(DaskshardError):
                workspace._leave_unfinished()
            raise

    @property
    def checkpoints(self) -> Checkpoints:
        return self._checkpoints_in(self._state["work"])

    @property
    def earlier_checkpoints(self) -> list[Checkpoints]:
        """The work on this job's inputs as they were before. Some of it may still hold."""
        return list(map(self._checkpoints_in, self._state.get("earlier", ())))

    @property
    def skipped(self) -> dict[str, str]:
        """The bad files among the origin's inputs that the work leaves out, with their errors."""
        skipped = self._state["skipped"]
        return {name: skipped[name] for name in self.origin.inputs if name in skipped}

    def skip(self, skipped: dict[str, str]) -> None:
        """Go on without these files and no others."""
        if skipped != self.skipped:
            self._start_over(skipped)

    def require_content(self, digests: list[str]) -> None:
        """Go on only from work on the same rows. A user's reader may give others in each run."""
        if digests:
            if self.checkpoints.load_keys("content") not in ([], digests):
                self._start_over(self.skipped)
            self.checkpoints.save_keys("content", digests)

    def _checkpoints_in(self, work: str) -> Checkpoints:
        folder = self._hidden / work
        return Checkpoints(folder, self.folder if self._state["direct"] else folder / "shards")

    def _any_saved(self, worth_asking: bool = False) -> bool:
        return any(
            one.any_saved(worth_asking) for one in (self.checkpoints, *self.earlier_checkpoints)
        )

    def _take_up(self, goal: Goal) -> None:
        """Finish an earlier commit, then keep or drop earlier work."""
        if (finished := self._finish_earlier_commit()) and not finished.appends:
            manifest = Manifest.find(self.folder, to_replace=goal.overwrite)
            if manifest and not changes(manifest.origin, self.origin):
                goal = replace(goal, overwrite=False)  # this very build has overwritten already
        existing = goal.find(self.folder)
        if isinstance(existing, Manifest):
            self.finished = existing
            self._discard()
            return
        self.base, overwrite = existing, goal.overwrite
        segments = len(existing.segments) if existing else 0
        replacing = self._state and "segments" not in self._state
        if segments and replacing and self._any_saved(worth_asking=True):
            raise DaskshardError(
                f"{self.folder} holds an unfinished build that is to replace its dataset. Finish "
                f"that with its own command, or remove {self._hidden} to give it up."
            )
        if self._state and self._state.get("segments", 0) == segments:
            old = self._state["origin"]
            inputs = {path: tuple(version) for path, version in old["inputs"].items()}
            old = Origin(**{**old, "inputs": inputs})
            found = changes(old, self.origin)
            same_job = not found or differs_only_in_inputs(old, self.origin)
            if not (same_job or overwrite or segments) and self._any_saved(worth_asking=True):
                raise DaskshardError(
                    f"{self.folder} holds an unfinished build from other inputs or options: "
                    f"{listing(found, 4)}. Start afresh with --overwrite."
                )
            if same_job and self._state["version"] == _WORK_VERSION:
                self._remove_temporaries()
                if found:
                    skipped, now = self.skipped.items(), self.origin.inputs
                    self._start_over(
                        {name: why for name, why in skipped if inputs[name] == now[name]}
                    )
                self.checkpoints.staged.create()
                return
        self._discard()
        # An object store has no cheap rename, so shards go to their place if it is free.
        direct = not self.folder.local and not self._owned()
        self._state = {"direct": direct, "claimed": [], "version": _WORK_VERSION}
        if segments:
            self._state["segments"] = segments  # those that the work follows
        self._start_over({})

    def _start_over(self, skipped: dict[str, str]) -> None:
        """Work in a new folder from now on, to which no task of an earlier attempt can add."""
        earlier = [self._state["work"], *self._state["earlier"]] if "work" in self._state else []
        self._state |= {
            "work": f"work-{secrets.token_hex(6)}",
            "earlier": earlier,
            "skipped": skipped,
            "origin": as_data(self.origin),
        }
        self._write(_STATE, self._state)
        self.checkpoints.staged.create()

    def claim(self, names: list[str]) -> None:
        """Make room for the new dataset's files, unless that would replace someone else's."""
        shards = [shard.name for shard in self.base.manifest.shards] if self.base else []
        if len({*names, *shards}) < len(names) + len(shards):
            raise DaskshardError("Two shards would get one name. Change the layout's names.")
        files, parents = Inventory(self.folder), parents_of(names)
        ours = {*self._owned(), *self._state["claimed"]}
        self._require_free(names, ours, files)
        strays = files.present(
            sorted(
                name for name in files.names_in(parents) if ".tfrec" in name and name not in ours
            )
        )
        if strays:
            warn(f"{self.folder} keeps records that aren't this dataset's: {listing(strays, 4)}.")
        if self._state["direct"]:
            for_other_inputs = set(self._state["claimed"]).difference(names)
            self.folder.remove_many(filter(is_inside, for_other_inputs))
            self._state["claimed"] = names
            self._write(_STATE, self._state)
        shards_folder = self.checkpoints.shards
        side_by_side(Folder.create, (shards_folder / name for name in parents), remote=False)

    def _require_free(self, names: list[str], ours: set[str], files: Inventory) -> None:
        """Raise if a file that no dataset lists stands in the way of `names`."""
        folders = {
            str(folder)
            for parent in parents_of(names)
            for folder in (PurePosixPath(parent), *PurePosixPath(parent).parents)
        }
        unknown = files.present(sorted(folders - ours - {"."}))
        unknown += files.taken([name for name in names if name not in ours])
        if unknown:
            raise DaskshardError(
                f"{self.folder} holds files that the dataset would replace, and that no manifest "
                f"lists: {listing(sorted(unknown), 4)}. Move them away, or choose another folder."
            )

    def commit(
        self,
        manifest: Manifest,
        other_files: dict[str, bytes],
        tidy: Callable[[], object] | None = None,
    ) -> None:
        """Put the new dataset in the place of the old one, once all its files are whole.

        `tidy` is called once the manifest is in place, and may remove any of the work. The rest is
        removed here or, if it raises, by the next build.
        """
        self._lease.check()
        handover = self._prepare(manifest, other_files)
        self._lease.check()
        self._write(_COMMIT, vars(handover))
        self._finish_commit(handover, tidy)

    def _prepare(self, manifest: Manifest, other_files: dict[str, bytes]) -> Handover:
        base, direct = self.base.manifest if self.base else None, self._state["direct"]
        files = Inventory(self.folder)
        shards = files if direct else Inventory(self.checkpoints.shards)
        handover = Handover.prepare(manifest, other_files, self._waiting, shards, base)
        owned, claimed = self._owned(), self._state["claimed"]
        self._require_free(handover.new, {*owned, *claimed}, files)  # again: hours may have passed
        unused = set(claimed).difference(handover.new, owned)
        left_over = files.present(sorted(filter(is_inside, unused)))
        return handover.replacing([*([] if base else owned), *left_over], None if direct else files)

    @property
    def _waiting(self) -> Folder:
        return self.checkpoints.folder / "shards"

    def _finish_earlier_commit(self) -> Handover | None:
        """Return the commit that was cut short and is finished now, if any."""
        handover: Handover | None = self._read(_COMMIT)
        if handover is None:
            return None
        if not self._state:  # all was moved, and only the tidying was cut short
            self._discard()
            return handover
        with contextlib.suppress(LostFiles):  # this build makes them again
            self._finish_commit(handover)
            return handover
        return None

    def _finish_commit(self, handover: Handover, tidy: Callable[[], object] | None = None) -> None:
        try:
            handover.carry_out(self._waiting, self.folder)
        except LostFiles:
            self._give_up(handover)
            raise
        self._state["claimed"] = []
        if tidy:
            tidy()
        self._discard()

    def _give_up(self, handover: Handover) -> None:
        """Go back to unfinished work. Files that no description lists any more stay ours."""
        claimed = {*self._state["claimed"], *handover.old, *handover.new}
        self._state["claimed"] = [] if self._owned() and not handover.appends else sorted(claimed)
        self._write(_STATE, self._state)
        self._hidden.remove(_COMMIT)

    def _owned(self) -> list[str]:
        return descriptions.listed_files(self.folder)

    def _leave_unfinished(self) -> None:
        self._lease.check()
        # Tasks that are still running may yet write claimed files, which must stay known as ours.
        if self._state and (self._state["claimed"] or self._any_saved()):
            self._remove_temporaries()
        elif not self._read(_COMMIT):
            self._discard()

    def _remove_temporaries(self) -> None:
        if protocol_of(self.folder.url) not in OBJECT_STORES:  # whose files need no temporary name
            names = names_below(self._hidden)
            self._hidden.remove_many(
                [name for name in names if name.endswith(TEMPORARY_ENDING) and _OURS.match(name)]
            )

    def _discard(self) -> None:
        """Remove all work. The records of it go last, so that this too can be cut short."""
        if claimed := self._state.get("claimed"):
            unlisted = set(claimed).difference(self._owned())
            self.folder.remove_many(filter(is_inside, sorted(unlisted)))
        # A task that outlived its build may have kept that build's folder from going.
        _remove_folders(self._hidden, _WORK)
        self._remove_temporaries()
        self._hidden.remove(_STATE)
        self._hidden.remove(_COMMIT)
        self._state = {}

    def _read(self, name: str) -> Any:
        if self._hidden.find(name) is None:
            return None
        try:
            data = json.loads(self._hidden.read(name))
            if name == _COMMIT:
                return checker(Handover).validate_python(data)
            works = [data["work"], *data.get("earlier", ())]
            if not all(re.fullmatch(_WORK, work) for work in works):
                raise ValueError(works)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DaskshardError(
                f"{self._hidden / name} is damaged. Remove {self._hidden}, and build again."
            ) from None
        return data

    def _write(self, name: str, data: Any) -> None:
        self._hidden.write(name, [json.dumps(data).encode()])
        self._hidden.sync()
