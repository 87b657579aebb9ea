"""Reading and evaluating an expression, without ever running it as Python.

Names, numbers and texts become placeholders, so that Python's parser sees only operators and
brackets. The tree is checked against the tables here, and simpleeval walks it.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
import threading
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import simpleeval

from daskshard.core.wording import closest, counted, listing
from daskshard.errors import UsageError
from daskshard.steps import arithmetic
from daskshard.steps.arithmetic import Hazard, Operand

LENGTH_LIMIT, DEPTH_LIMIT = 2000, 100

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "True": True, "False": False}
_OF_ONE_FLOAT = (
    *("sqrt", "cbrt", "exp", "expm1", "log", "log2", "log10", "log1p", "degrees", "radians"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
# Each with the number of its arguments
_FUNCTIONS: dict[str, tuple[Callable[..., Operand], int]] = {
    "where": (arithmetic.where, 3),
    "isnan": (arithmetic.is_nan, 1),
    "isfinite": (arithmetic.is_finite, 1),
    **{
        name: (partial(apply, getattr(np, name)), arguments)
        for apply, arguments, names in (
            (arithmetic.of_complex, 1, ("abs", "real", "imag", "angle")),
            (arithmetic.in_own_kind, 2, ("minimum", "maximum")),
            (arithmetic.in_own_kind, 1, ("sign",)),
            (arithmetic.to_whole, 1, ("floor", "ceil", "round")),
            (arithmetic.in_floats, 2, ("arctan2", "hypot")),
            (arithmetic.in_floats, 1, _OF_ONE_FLOAT),
        )
        for name in names
    },
}
_OPERATORS: dict[type, Callable[..., Operand]] = {
    ast.Add: partial(arithmetic.in_own_kind, np.add),
    ast.Sub: partial(arithmetic.in_own_kind, np.subtract),
    ast.Mult: partial(arithmetic.in_own_kind, np.multiply),
    ast.Div: partial(arithmetic.in_floats, np.true_divide),
    ast.FloorDiv: partial(arithmetic.divide_whole, np.floor_divide),
    ast.Mod: partial(arithmetic.divide_whole, np.remainder),
    ast.Pow: arithmetic.power,
    ast.USub: partial(arithmetic.with_sign, np.negative),
    ast.UAdd: partial(arithmetic.with_sign, np.positive),
    ast.Eq: partial(arithmetic.compare, operator.eq),
    ast.NotEq: partial(arithmetic.compare, operator.ne),
    ast.Lt: partial(arithmetic.compare, operator.lt),
    ast.LtE: partial(arithmetic.compare, operator.le),
    ast.Gt: partial(arithmetic.compare, operator.gt),
    ast.GtE: partial(arithmetic.compare, operator.ge),
    ast.And: partial(arithmetic.connect, False),
    ast.Or: partial(arithmetic.connect, True),
    ast.BitAnd: partial(arithmetic.connect_bits, False),
    ast.BitOr: partial(arithmetic.connect_bits, True),
    ast.Not: arithmetic.negate,
    ast.Invert: arithmetic.negate,
}
_NODES = (ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.Call)

_TOKEN = re.compile(
    r"""`(?P<field>[^`]+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<number>0x[0-9a-fA-F]+|0b[01]+|([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)
    | (?P<operator>(and|or|not)\b(?!\.)|[<>=!]=|(?!&&|\|\||<<|>>)(\*\*|//|[-+*/%<>&|~(),]))
    | (?P<name>[^\W\d]\w*(\.\w+)*)(?P<call>(?=\s*\())?
    | (?P<other>&&|\|\||<<|>>|\S)""",
    re.VERBOSE,
)
_HINTS = {
    "^": "Write a power with **.",
    "=": "Compare with ==, and give the new field's name as `into`.",
    "!": "Write `not`.",
    "&&": "Write `and`.",
    "||": "Write `or`.",
    "<<": "Multiply by a power of 2.",
    ">>": "Divide by a power of 2, with //.",
    "[": "Pick places with a Select step, or put an odd name in backticks.",
    **dict.fromkeys("`'\"", "Close it, around a name or a text."),
}
_WORD_HINTS = {
    "if": "Choose with where(condition, a, b).",
    "in": "Test for several values as in (a == 1 or a == 2).",
    "is": "Compare with ==, and find missing values with isnan(a).",
}
_GRAMMAR = "Check its brackets and operators, and put odd names in backticks, as in `jet pt`."


class Expression(NamedTuple):
    """A checked expression. Its tree's names are the keys of `fields` and `constants`.

    Attributes
    ----------
    named_constants
        Those such as ``pi`` that it uses, which a field of the same name would make ambiguous.
    thresholds
        Each field that is compared with a constant, and that constant.
    spelling
        Its words with one space between them.
    """

    tree: ast.expr
    fields: dict[str, str]
    constants: dict[str, Operand]
    named_constants: tuple[str, ...]
    thresholds: tuple[tuple[str, object], ...]
    spelling: str

    def evaluate(self, operands: Mapping[str, Operand]) -> Operand:
        """Return the result for an operand of each field, with the hazards that it met."""
        names = {placeholder: operands[name] for placeholder, name in self.fields.items()}
        return _EVALUATOR.evaluate(self.tree, self.constants | names)


class _Evaluator(threading.local):
    """simpleeval with our tables alone. It holds the operands, so each thread has its own."""

    def __init__(self) -> None:
        functions = {name: function for name, (function, _) in _FUNCTIONS.items()}
        self._walker = simpleeval.SimpleEval(_OPERATORS, functions, {})
        # Its own handlers of these two ask for the truth of a whole array.
        nodes = self._walker.nodes | {ast.BoolOp: self._connect, ast.Compare: self._compare}
        self._walker.nodes = {node: nodes[node] for node in _NODES}

    def evaluate(self, tree: ast.expr, names: dict[str, Operand]) -> Operand:
        self._walker.names = names
        try:
            with np.errstate(all="ignore"):
                return self._walk(tree)
        finally:
            self._walker.names = {}

    def _walk(self, node: ast.expr) -> Operand:
        return self._walker.eval("", previously_parsed=node)

    def _connect(self, node: ast.BoolOp) -> Operand:
        return functools.reduce(_OPERATORS[type(node.op)], map(self._walk, node.values))

    def _compare(self, node: ast.Compare) -> Operand:
        sides = [self._walk(side) for side in (node.left, *node.comparators)]
        tests = (_OPERATORS[type(test)](*sides[n : n + 2]) for n, test in enumerate(node.ops))
        return functools.reduce(_OPERATORS[ast.And], tests)


_EVALUATOR = _Evaluator()


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    """Return the expression that a text spells, or raise a `UsageError` with the cause."""
    if len(text) > LENGTH_LIMIT:
        raise UsageError(f"it has over {LENGTH_LIMIT:,} characters. Compute it in several steps.")
    return _Parser(text).expression()


class _Parser:
    """One text on its way to an `Expression`."""

    def __init__(self, text: str) -> None:
        self.placeholders: dict[str, str] = {}
        self.constants: dict[str, Operand] = {}
        self.named_constants: list[str] = []
        self.thresholds: list[tuple[str, object]] = []
        tokens = list(_TOKEN.finditer(text))
        self.spelling = " ".join(token[0] for token in tokens)
        self.hint = next((_WORD_HINTS[t[0]] for t in tokens if t[0] in _WORD_HINTS), _GRAMMAR)
        self.source = " ".join(map(self._translated, tokens))

    def expression(self) -> Expression:
        try:
            tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):  # the last two are the parser's limits
            raise self._unreadable() from None
        self._check(tree, 1)
        fields = {placeholder: name for name, placeholder in self.placeholders.items()}
        thresholds = tuple((fields[placeholder], value) for placeholder, value in self.thresholds)
        named = tuple(self.named_constants)
        return Expression(tree, fields, self.constants, named, thresholds, self.spelling)

    def _unreadable(self) -> UsageError:
        return UsageError(f"it isn't one whole expression. {self.hint}")

    def _translated(self, token: re.Match[str]) -> str:
        word = token[0]
        if token["other"]:
            hint = _HINTS.get(word, "If it is a part of a name, put that in backticks.")
            raise UsageError(f"{word!r} can't stand there. {hint}")
        if token["operator"]:
            return word
        if token["text"]:
            return self._constant(np.array(word[1:-1].encode(errors="replace"), object))
        if token["number"]:
            return self._constant(_number(word))
        if token["call"] is not None:
            return self._function(word)
        if word in _CONSTANTS:
            self.named_constants.append(word)
            return self._constant(_CONSTANTS[word])
        return self.placeholders.setdefault(token["field"] or word, f"f{len(self.placeholders)}")

    def _constant(self, value: object) -> str:
        placeholder = f"c{len(self.constants)}"
        self.constants[placeholder] = Operand(np.asarray(value))
        return placeholder

    def _function(self, name: str) -> str:
        if name in _FUNCTIONS:
            return name
        if name in _WORD_HINTS:
            raise self._unreadable()
        bare = name.rpartition(".")[2]  # np.sqrt
        near = closest(
            {"min": "minimum", "max": "maximum", "ln": "log"}.get(bare, bare), _FUNCTIONS
        )
        hint = f"Did you mean {near!r}?" if near else f"Choose from {listing(_FUNCTIONS, 50)}."
        raise UsageError(f"there is no function {name!r:.40}. {hint}")

    def _check(self, node: ast.expr, depth: int) -> bool:
        """Refuse what the tables lack, and constants that go wrong. Tell whether it is constant."""
        if depth > DEPTH_LIMIT:
            raise UsageError(
                f"it nests over {DEPTH_LIMIT} operations. Compute it in several steps."
            )
        if not isinstance(node, _NODES):
            raise self._unreadable()
        if isinstance(node, ast.Name):
            return node.id in self.constants
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        if isinstance(node, ast.Call):
            self._check_call(node)
            parts = node.args
        if isinstance(node, ast.Compare) and any(map(self._is_bare_bit_operation, parts)):
            raise UsageError(
                "& and | bind more tightly than a comparison. Write `and` or `or`, or add "
                "brackets, as in (a > 1) & (b < 2) or (flags & 4) != 0."
            )
        constant = [self._check(part, depth + 1) for part in parts]
        if isinstance(node, ast.Compare):
            self._note_thresholds(parts, constant)
        if all(constant):
            for hazard, flags in _EVALUATOR.evaluate(node, self.constants).hazards:
                if flags.any() and hazard is not Hazard.ROUNDED:
                    raise UsageError(hazard.value)
        return all(constant)

    def _note_thresholds(self, sides: list[ast.expr], constant: list[bool]) -> None:
        for left, right in pairwise(range(len(sides))):
            for one, other in ((left, right), (right, left)):
                if isinstance(side := sides[one], ast.Name) and constant[other] > constant[one]:
                    value = _EVALUATOR.evaluate(sides[other], self.constants).values.item()
                    self.thresholds.append((side.id, value))

    def _check_call(self, node: ast.Call) -> None:
        if not isinstance(node.func, ast.Name) or node.func.id not in _FUNCTIONS or node.keywords:
            raise self._unreadable()
        _, arguments = _FUNCTIONS[node.func.id]
        if len(node.args) != arguments:
            raise UsageError(
                f"{node.func.id} takes {counted(arguments, 'argument')}, not {len(node.args)}."
            )

    def _is_bare_bit_operation(self, node: ast.expr) -> bool:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, (ast.BitAnd, ast.BitOr))):
            return False
        before, after = self.source[: node.col_offset], self.source[node.end_col_offset :]
        return not (before.endswith("( ") and after.startswith(" )"))


def _number(word: str) -> np.generic:
    if word.startswith(("0x", "0b")):
        whole = int(word, 0)
    elif word.replace("_", "").isdigit():
        whole = int(word)
    else:
        return np.float64(float(word))
    if whole >= 2**64:
        raise UsageError(f"{word:.30} is too large for an integer. Write a float, such as 1e20.")
    return np.int64(whole) if whole < 2**63 else np.uint64(whole)
