"""Shell scripts in the place of a site's batch commands."""

import shlex


def write_commands(folder, **bodies):
    """Write each command into `folder`/bin, and return that. They add their calls to `calls`."""
    (folder / "bin").mkdir(exist_ok=True)
    for name, body in bodies.items():
        record = f'echo {name} "$@" >>{shlex.quote(str(folder / "calls"))}'
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{record}\n{body}\n")
        (folder / "bin" / name).chmod(0o700)
    return folder / "bin"


def prints(text):
    return f"printf '%s\\n' {shlex.quote(text)}"


def calls(folder, name):
    """Return the arguments of each call of a command."""
    (folder / "calls").touch()
    lines = (folder / "calls").read_text().splitlines()
    return [words for first, *words in map(str.split, lines) if first == name]
