"""Files whose further columns are in a partner, beside them or in another folder."""

from __future__ import annotations

import functools
import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from daskshard.core.storage import remote
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File
from daskshard.core.storage.probing import is_folder, real_path, tolerating
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.file_source import FileInput
from daskshard.sources.kinds import ending_of
from daskshard.sources.walking import expand

# The part of a URL that names a server or a bucket, where no partner is sought under other names
_SERVER = re.compile(r".*://[^/]*|")


class Pair(FileInput):
    """A file and its partner. Messages name both, since a field may be in either."""

    def __str__(self) -> str:
        own, partner = map(str, self.files)
        shared = posixpath.dirname(posixpath.commonprefix([own, partner]))
        return f"{own} with {partner.removeprefix(shared.rstrip('/') + '/')}"

    def sole_location(self) -> str:
        return self.files[0].path  # neither is of use without the other


def folder_of(file: File) -> str:
    return posixpath.dirname(file.path)


def _name_of(file: File) -> str:
    return posixpath.basename(file.path)


def _real(path: str) -> str:
    return path if is_url(path) else real_path(path)


def _distinct(paths: Iterable[str]) -> dict[str, str]:
    """Return the first way in which each place is spelt, by its path without links."""
    places, listed = dict[str, str](), list(paths)
    for path, real in zip(listed, side_by_side(_real, listed, remote=False), strict=True):
        places.setdefault(real, path)
    return places


def _usual_folders(folder: str, old: str, new: str) -> dict[str, str]:
    """Return where the partners of a folder's files belong, by real path: itself, then twins."""
    twins = (twin for path in (folder, _real(folder)) for twin in _twins(path, old, new))
    places = {_real(folder): folder}
    for twin in twins:
        with tolerating(DaskshardError):  # a place that is closed to us
            places.setdefault(_real(twin), twin)
    return places


def _twins(folder: str, old: str, new: str) -> Iterator[str]:
    """Yield a folder's path with `new` in the last name that has `old`. Higher ones stay."""
    server = _SERVER.match(folder)[0]  # type: ignore[index]
    parts = folder[len(server) :].split("/")
    last = max((n for n, part in enumerate(parts) if old in part), default=None)
    if last is None:
        return
    twin = parts[last].replace(old, new, 1)
    # An archive unpacks into a folder of its own name, or doesn't, on either side.
    starts = [last, last - 1] if last and parts[last - 1] == parts[last] else [last]
    for start, depth in itertools.product(starts, (1, 2)):
        yield server + "/".join([*parts[:start], *[twin] * depth, *parts[last + 1 :]])


def _may_be_folder(path: str) -> bool:
    """Tell whether asking for a folder's files is worth it. A web server may list no folders."""
    if not is_url(path):
        return is_folder(path)
    with explained(path, "read"):
        return path.startswith("http") or remote.is_folder(path)


def warn_of_guess(paths: Sequence[str], folder: str, other: str, old: str, new: str) -> list[str]:
    """Warn if neither their names nor the user's paths say that two folders belong together."""
    # A path chooses a folder by naming it, its files, or the folder of the same name around it.
    around = posixpath.dirname(other)
    is_nested = posixpath.basename(around) == posixpath.basename(other)
    of_files = (posixpath.dirname(path) for path in paths if new in posixpath.basename(path))
    was_chosen = other in (*paths, *of_files) or (is_nested and around in paths)
    if was_chosen or _real(other) in _usual_folders(folder, old, new):
        return []
    return [
        f"The files in {redact(folder)} are paired with those in {redact(other)} by their names "
        "alone. If that is right, give both folders."
    ]


@dataclass
class Pairing:
    """The search for the partners of some files, folder by folder.

    Attributes
    ----------
    paths
        What the user gave.
    found
        All the files that those paths gave, of both kinds.
    """

    old: str
    new: str
    paths: Sequence[str]
    found: Sequence[File]
    warnings: list[str] = field(default_factory=list)

    def partners(self, files: Collection[File]) -> dict[File, File]:
        """Return the partner of each of these files that has `old` in its name.

        Any other of them that has `new` in its name must be among the partners.
        """
        firsts = _by_folder(filter(self._needs_partner, self.found))
        usual_of = functools.partial(_usual_folders, old=self.old, new=self.new)
        usual = dict(zip(firsts, side_by_side(usual_of, firsts, remote=False), strict=True))
        # The given folders that hold partners alone, and the names in each
        apart = {
            folder: set(map(_name_of, own))
            for folder, own in _by_folder(filter(self._is_partner, self.found)).items()
            if folder not in firsts
        }
        by_real = _distinct(apart)
        claimed = {real for places in usual.values() for real in places}
        unclaimed = [folder for real, folder in by_real.items() if real not in claimed]

        def pair_up(group: list[File]) -> tuple[dict[File, File], list[str]]:
            folder, names = folder_of(group[0]), set(map(self._partner_name, group))
            near = [by_real[real] for real in usual[folder] if real in by_real]
            given = [other for other in near + unclaimed if not names.isdisjoint(apart[other])]
            _, *twins = usual[folder].values()
            search = replace(self, warnings=[])  # its own, so that they keep the folders' order
            found = search._pair_folder(folder, group, given, twins)
            for other in given:
                search.warnings += warn_of_guess(self.paths, folder, other, self.old, self.new)
            return found, search.warnings

        partners: dict[File, File] = {}
        groups = _by_folder(filter(self._needs_partner, files)).values()
        for found, warnings in side_by_side(pair_up, groups, remote=False):
            partners |= found
            self.warnings += warnings
        _refuse_shared(partners)
        self._check_others(files, partners)
        return partners

    def _needs_partner(self, file: File) -> bool:
        return self.old in _name_of(file)

    def _is_partner(self, file: File) -> bool:
        return self.new in _name_of(file) and not self._needs_partner(file)

    def _partner_name(self, file: File) -> str:
        return _name_of(file).replace(self.old, self.new, 1)

    def _pair_folder(
        self, own: str, files: Sequence[File], given: list[str], twins: list[str]
    ) -> dict[File, File]:
        """Find the partners of a folder's files beside them and where given, or else in twins."""
        held = {folder: self._held(folder, files) for folder in (own, *given)}
        in_twins = not any(held.values())
        if in_twins:
            held |= {twin: self._held(twin, files) for twin in twins if _may_be_folder(twin)}
        holders = [folder for folder in held if held[folder]]
        partners = {}
        for file in files:
            choices = [held[folder][file] for folder in holders if file in held[folder]]
            if not choices:
                places = holders or [*held, *([] if len(held) > 1 else twins[:1])]
                self._refuse_single(file, places, bool(holders))
            if len(choices) > 1 and len(_distinct(one.path for one in choices)) > 1:
                raise DaskshardError(
                    f"{file} has more than one possible partner: {listing(choices, 4)}. Give just "
                    "its folder and that of the right one, or move the others away."
                )
            partners[file] = choices[0]
        if in_twins:
            self._check_twin(own, partners)
        else:
            self._warn_of_rivals(files[0], partners[files[0]], twins)
        return partners

    def _held(self, folder: str, files: Sequence[File]) -> dict[File, File]:
        """Return the partners that a folder holds."""
        paths = [f"{folder}/{self._partner_name(file)}" for file in files]
        found = zip(files, side_by_side(File.find, paths, remote=is_url(folder)), strict=True)
        return {file: partner for file, partner in found if partner}

    def _warn_of_rivals(self, file: File, partner: File, twins: Sequence[str]) -> None:
        """A partner that was given, or lies beside its file, is taken. But it may be an old one."""
        for twin in twins:
            with tolerating(DaskshardError):  # a place that is closed to us
                rival = self._held(twin, [file]).get(file)
                if rival and _real(rival.path) != _real(partner.path):
                    self.warnings.append(
                        f"{file} is paired with {partner}, and not with {rival}. Check that this "
                        "is meant, also for the files beside it, and move the wrong ones away."
                    )

    def _check_twin(self, own: str, partners: dict[File, File]) -> None:
        """Check a folder of partners that the user didn't give: it is one, and theirs alone."""
        twin, *more = _by_folder(partners.values())
        if more:
            raise DaskshardError(
                f"The partners of the files in {redact(own)} are partly in {redact(twin)} and "
                f"partly in {redact(more[0])}. If both are right, give them too."
            )
        file, partner = next(iter(partners.items()))
        rival = File.find(f"{twin}/{_name_of(file)}")
        if rival and _real(rival.path) != _real(file.path):
            raise DaskshardError(
                f"{file} has no partner, since {partner} seems to belong to the {_name_of(file)} "
                "beside it. Give the folder of the right one too."
            )
        if {file.path for file in partners} <= set(self.paths):
            return  # the user picked files, and not the folder
        taken = {partner.path for partner in partners.values()}
        endings = set(map(ending_of, taken))
        with tolerating(DaskshardError):
            single = sorted(
                str(file)
                for file, _ in expand([f"{twin}/*"], None, {})[0].files
                if folder_of(file) == twin and file.path not in taken
                if self._is_partner(file) and ending_of(file.path) in endings
                if not File.find(f"{own}/{_name_of(file).replace(self.new, self.old, 1)}")
            )
            if single:
                self.warnings.append(
                    f"Skipped files that have no partner in {redact(own)}: {listing(single, 4)}."
                )

    def _refuse_single(self, file: File, folders: Sequence[str], certain: bool) -> NoReturn:
        name = self._partner_name(file)
        places = " or ".join(redact(f"{folder}/{name}") for folder in folders)
        fix = "Put that there" if certain else "Put that there, or give its folder too"
        raise DaskshardError(f"{file} has no partner {places}. {fix}.", file=file)

    def _check_others(self, files: Collection[File], partners: dict[File, File]) -> None:
        used = {*partners, *partners.values()}
        others = [file for file in files if file not in used]
        if others:  # some may be partners under another path
            real = _distinct(partner.path for partner in partners.values())
            others = [file for file in others if _real(file.path) not in real]
        for file in others:
            if self.new in _name_of(file) or not partners:
                raise DaskshardError(
                    f"{file} has no partner with {self.old!r} in its name. Add that or give its "
                    "folder, or leave this file out.",
                    file=file,
                )
        if others:
            self.warnings.append(f"Skipped files that belong to no pair: {listing(others, 4)}.")


def _refuse_shared(partners: dict[File, File]) -> None:
    owners: dict[str, File] = {}
    for file, partner in partners.items():
        if (first := owners.setdefault(partner.path, file)) != file:
            raise DaskshardError(
                f"{partner} could be the partner of {first} and of {file}. Give just its folder "
                "and that of the right one."
            )


def _by_folder(files: Iterable[File]) -> dict[str, list[File]]:
    groups: dict[str, list[File]] = {}
    for file in files:
        groups.setdefault(folder_of(file), []).append(file)
    return groups
