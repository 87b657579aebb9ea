"""What the contenders run, each in a process of its own.

Libraries are imported where they are used, so that each contender pays for its own only.
"""

import importlib


def call(module, function, *arguments):
    getattr(importlib.import_module(module), function)(*arguments)
