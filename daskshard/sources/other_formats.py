"""Formats that no source knows, each with the lines that read it through `Custom`."""

from __future__ import annotations

import re
from dataclasses import dataclass

_TEXT_ENDINGS = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Format:
    """What a file is, and the import and the body of a function that reads it."""

    name: str
    imports: str
    body: tuple[str, ...]
    otherwise: str = ""  # a way to convert it

    @property
    def code(self) -> list[str]:
        return [self.imports, "def read(path):", *(f"    {line}" for line in self.body)]

    def __str__(self) -> str:
        start = f"{self.otherwise}, or read" if self.otherwise else "Read"
        return "\n".join(
            [
                f"{self.name}. {start} it with a function, in reader.py:",
                *(f"  {line}" for line in self.code),
                'In Python: daskshard.Job(daskshard.sources.Custom(PATHS, "reader:read"))',
                "In job.yaml, for `daskshard build job.yaml -o OUT`: "
                'source: {type: custom, paths: PATHS, read: "reader:read"}',
            ]
        )


_IMAGE = Format(
    "an image",
    "import numpy, PIL.Image",
    (
        "image = PIL.Image.open(path).convert()  # in colours, if it has a palette",
        'return {"image": numpy.asarray(image)[None]}  # the file is one row',
    ),
)
_JSON_LINES = Format(
    "text, such as JSON lines",
    "import pandas",
    ("return pandas.read_json(path, lines=True, dtype=False, precise_float=True)",),
)
_JSON = Format(
    "text, such as JSON",
    "import json, pandas",
    ('with open(path, "rb") as file:', "    return pandas.DataFrame(json.load(file))"),
)
_SEPARATORS = {",": '","', "\t": r'"\t"', ";": '";"'}  # as code spells them
_NUMBERS = re.compile(rb"[-+.,;\s\d]*(?:(?:(?<=[\d.])[eE]|nan|NaN)[-+.,;\s\d]*)*")
_BY_START = {
    rb"SIMPLE  =": Format(
        "a FITS file",
        "from astropy import io, table",
        ("return table.Table.read(path).columns  # an image: io.fits.getdata(path)[None]",),
    ),
    rb"GRIB": Format(
        "a GRIB file",
        "import xarray  # with cfgrib",
        (
            'maps = xarray.load_dataset(path, engine="cfgrib", indexpath="")["NAME"].values',
            'return {"NAME": maps.reshape(-1, *maps.shape[-2:])}  # a map is a row',
        ),
        "Convert it with `grib_to_netcdf`",
    ),
    rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0": _IMAGE,
    rb"(RIFF|RIFX|RF64)....WAVE": Format(
        "a WAV file",
        "import scipy.io.wavfile",
        (
            "rate, samples = scipy.io.wavfile.read(path)",
            'return {"audio": [samples], "rate": [rate]}  # the file is one row',
        ),
    ),
    rb"fLaC|OggS": Format(
        "a sound file",
        "import soundfile",
        (
            'samples, rate = soundfile.read(path, dtype="float32")',
            'return {"audio": [samples], "rate": [rate]}  # the file is one row',
        ),
    ),
    rb"MATLAB(?! 7\.3)": Format(
        "a MATLAB file older than v7.3",
        "import scipy.io",
        ('return {"NAME": scipy.io.loadmat(path)["NAME"]}',),
        "Save it again with -v7.3",
    ),
    rb"\x0e\x03\x13\x01": Format(
        "an HDF4 file",
        "import pyhdf.SD",
        ('return {"NAME": pyhdf.SD.SD(path).select("NAME").get()}',),
        "Convert it with `h4toh5`",
    ),
    rb"\xcd\xf3\x00\x01": Format(
        "a NASA CDF file, which isn't NetCDF",
        "import cdflib",
        ('return {"NAME": cdflib.CDF(path).varget("NAME")}',),
        "Convert it with `cdf_to_netcdf`",
    ),
    rb"ARROW1": Format(
        "an Arrow or Feather file",
        "import pyarrow.feather",
        ("return pyarrow.feather.read_table(path)",),
    ),
}


def binary_format(head: bytes) -> Format | None:
    """Return the format that a file's first bytes show, if any."""
    return next((one for start, one in _BY_START.items() if re.match(start, head, re.DOTALL)), None)


def is_text(head: bytes, ending: str) -> bool:
    like_a_table = b"\0" not in head and any(separator in head for separator in b",;\t\n")
    return like_a_table or ending in _TEXT_ENDINGS


def text_format(head: bytes) -> Format:
    """Return the likeliest way to read a text that starts so."""
    if head.lstrip().startswith(b"{"):
        return _JSON_LINES
    if head.lstrip().startswith(b"["):
        return _JSON
    first = next((line for line in head.splitlines() if line.strip()[:1] not in b"#"), b"")
    separator = max(_SEPARATORS, key=lambda one: first.count(one.encode()))
    has_separator, name = separator.encode() in first, "text, such as CSV"
    if first and _NUMBERS.fullmatch(first):  # no header, which pandas would take a row for
        option = f", delimiter={_SEPARATORS[separator]}" if has_separator else ""
        return Format(name, "import numpy", (f"return numpy.loadtxt(path, ndmin=2{option})",))
    if not has_separator and len(first.split()) > 1:
        line = "return numpy.genfromtxt(path, names=True, dtype=None, encoding=None, ndmin=1)"
        return Format(name, "import numpy", (line,))
    options = "" if separator == "," else f"sep={_SEPARATORS[separator]}, "
    # The default engine of pandas 2 gets the last digit of some floats wrong.
    options += 'comment="#"' if head.startswith(b"#") else 'engine="pyarrow"'
    return Format(name, "import pandas", (f"return pandas.read_csv(path, {options})",))
