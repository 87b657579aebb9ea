"""What a case declares: comparisons, their contenders, and the inputs that those read."""

import dataclasses
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Input:
    """A folder that `write(folder, *arguments)` fills when it is first needed, and that is kept."""

    folder: Path
    write: Callable
    arguments: tuple = ()
    member: str = ""

    def __truediv__(self, member):
        return dataclasses.replace(self, member=member)

    def __str__(self):
        return str(self.folder / self.member)

    def ready(self):
        """Write the folder unless it is there, and return the path."""
        if not self.folder.exists():
            print(f"Simulating {self.folder}", file=sys.stderr, flush=True)
            partial = self.folder.with_name(f"partial-{self.folder.name}")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            self.write(partial, *self.arguments)
            partial.rename(self.folder)
        return self.folder / self.member


@dataclass(frozen=True)
class Settings:
    """What the command line tells every case."""

    data: Path = DATA
    scale: float = 1
    script: Path | None = None
    script_python: str = sys.executable

    @property
    def out(self):
        """Where contenders write. It is removed after each run."""
        return self.data / "out"

    def scaled(self, count, least=1):
        return max(least, round(count * self.scale))

    def input(self, name, write, *arguments):
        return Input(self.data / f"scale-{self.scale:g}" / name, write, arguments)


@dataclass(frozen=True)
class Contender:
    """A command, of which each `Input` is written beforehand."""

    name: str
    command: list
    ours: bool = True
    # A ratio for each list of names, to the fastest contender in that list
    against: tuple[list[str], ...] = ()
    without: str | None = None  # a contender whose time is first taken off for those ratios
    needs: str | None = None  # a module that may not be installed
    check: Callable | None = None  # takes the output's folder, and raises if that is wrong

    def write_inputs(self):
        for word in self.command:
            if isinstance(word, Input):
                word.ready()


@dataclass(frozen=True)
class Comparison:
    """Contenders that run in turns.

    `measure` is the whole command's wall time, the CPU time of all its processes, or the seconds
    that it prints last. Times `factor`, that gives the figure in `unit`.
    """

    title: str
    contenders: list[Contender]
    measure: Literal["seconds", "cpu", "printed"] = "seconds"
    unit: str = "s"
    factor: float = 1


def program(function, *arguments, python=sys.executable):
    """Return the command that calls a function of `benchmarks.programs`, with texts."""
    return [python, "-m", "benchmarks.programs", function.__module__, function.__name__, *arguments]


def daskshard_command(*words):
    return [sys.executable, "-m", "daskshard", *words]
