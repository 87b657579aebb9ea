"""Ready-made jobs. Each recipe is a function from input paths and options to a `Job`."""

from __future__ import annotations

from daskshard.recipes._aerosol import aerosol
from daskshard.recipes._auto import auto
from daskshard.recipes._brain2text import brain2text
from daskshard.recipes._calorimeter import calorimeter
from daskshard.recipes._radioml import radioml
from daskshard.recipes._smartpixels import smartpixels

__all__ = ["aerosol", "auto", "brain2text", "calorimeter", "radioml", "smartpixels"]
