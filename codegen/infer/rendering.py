"""Writes fitted results as a person would: `let` for what repeats, `cases` for what branches."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codegen.infer.fit.state import Choice, ListRule, TensorRule
from codegen.spec.entry import Entry
from codegen.spec.scope import Scope
from codegen.spec.syntax import Syntax

_LONG = 28


def render(entry: Entry, scope: Scope, rules: Sequence[Any], dynamic: Mapping[str, str]) -> Entry:
    """`entry`, with `rules` as its results."""
    for text in (*entry.requires, *entry.domain):
        scope = scope.assuming(Syntax.parse(text).node, True)
    lists = {tuple(when for when, _ in c.cases) for c in _choices(rules) if len(c.cases) > 1}
    writer = _Writer(scope, dict(dynamic))
    # With one list of conditions throughout, whole cases read better than conditionals.
    whens = lists.pop() if len(lists) == 1 else (None,)
    is_short = len(whens) == 2 and all(len(r.cases) == 1 for r in _tensor_parts(rules))
    if len(whens) == 1 or is_short or any(isinstance(r, ListRule) and r.loop for r in rules):
        returns = tuple(writer.value(rule, scope) for rule in rules)
        return _with_shared_sizes(entry.with_rule(writer.let, [(None, returns)]), scope)
    cases: list[tuple[str | None, tuple[str, ...]]] = []
    for index, when in enumerate(whens):
        picked = [_pick(rule, index) for rule in rules]
        when = _narrowed(when, repr(picked), scope)
        inner = scope.assuming(Syntax.parse(when).node, True) if when else scope

        cases.append((when, tuple(writer.value(rule, inner) for rule in picked)))
        scope = scope.assuming(Syntax.parse(when).node, False) if when else scope
    return entry.with_rule(writer.let, cases)


def _with_shared_sizes(entry: Entry, scope: Scope) -> Entry:
    """A long size that stands twice gets a name."""
    texts = [*entry.let.values(), *entry.cases[0][1]]
    parts = (
        n for text in texts for n in ast.walk(Syntax.parse(text).node) if isinstance(n, ast.BinOp)
    )
    repeated = [text for text, count in Counter(map(ast.unparse, parts)).items() if count > 1]
    size = max(repeated, key=len, default="")
    known = {*scope.names, *entry.let}
    if (
        len(size) < _LONG
        or "size" in known
        or _unproven(size, scope)
        or not set(Syntax.parse(size).names()) <= known
    ):
        return entry

    def shortened(text: str) -> str:
        whole = re.escape(size)
        return re.sub(rf"((?<=\()|(?<=, ))(\({whole}\)|{whole})(?=[,)])", "size", text)

    let = {"size": size, **{name: shortened(text) for name, text in entry.let.items()}}
    return entry.with_rule(let, [(None, tuple(map(shortened, entry.cases[0][1])))])


def _parts(rule: Any) -> Sequence[Any]:
    if isinstance(rule, TensorRule):
        return (rule.shape, rule.dtype, rule.device, rule.strides)
    if isinstance(rule, Choice):
        return [value for _, value in rule.cases]
    return rule.items if isinstance(rule, ListRule) else ()


def _choices(rules: Sequence[Any]) -> Iterator[Choice]:
    for rule in rules:
        yield from [rule] * isinstance(rule, Choice)
        yield from _choices(_parts(rule))


def _tensor_parts(rules: Sequence[Any]) -> Iterator[Choice]:
    for rule in rules:
        if isinstance(rule, TensorRule):
            yield from (rule.shape, rule.strides)
        else:
            yield from _tensor_parts(_parts(rule))


def _pick(rule: Any, index: int) -> Any:
    if isinstance(rule, TensorRule):
        shape, dtype, device, strides = (Choice([(None, _pick(p, index))]) for p in _parts(rule))
        return TensorRule(shape, dtype, device, strides, rule.elsewhere)
    if isinstance(rule, ListRule):
        return ListRule([_pick(item, index) for item in rule.items])
    if isinstance(rule, Choice):
        return _pick(rule.cases[min(index, len(rule.cases) - 1)][1], index)
    return rule


def _unproven(text: str, scope: Scope) -> list[str]:
    """The optionals that `text` looks into and that may be None here."""
    return [
        name
        for name, type in scope.names.items()
        if type.kind == "optional"
        and name not in scope.present
        and re.search(rf"(?<![\w.]){name}\b(?! is | or |=)", text)
        and not re.search(rf"\b{name} (is |or )", text)
    ]


def _narrowed(when: str | None, body: str, scope: Scope) -> str | None:
    """`when`, and that each optional in `body` is there. That changes no accepted probe."""
    inner = scope.assuming(Syntax.parse(when).node, True) if when else scope
    body = re.sub(r"\b(shape|dtype|device|strides|cases|items|loop)=", "", body)
    tests = [f"{name} is not None" for name in _unproven(body, inner)]
    return " and ".join([*tests, *filter(None, [when])]) or None


class _Writer:
    def __init__(self, scope: Scope, let: dict[str, str]) -> None:
        self.scope, self.let = scope, let
        #: A `let` is typed where it is first used, so it must not look into an optional.
        self.names_parts = True

    def value(self, rule: Any, scope: Scope) -> str:
        if isinstance(rule, TensorRule):
            return self.tensor(rule, scope)
        if isinstance(rule, ListRule):
            self.names_parts, outer = self.names_parts and not rule.loop, self.names_parts
            items = ", ".join(self.value(item, scope) for item in rule.items)
            self.names_parts = outer
            return f"[{items} {rule.loop}]" if rule.loop else f"[{items}]"
        return self.conditional(rule.cases, scope) if isinstance(rule, Choice) else str(rule)

    def conditional(
        self, cases: Sequence[tuple[str | None, Any]], scope: Scope, other: Any = None
    ) -> str:
        (when, rule), rest = cases[0], cases[1:]
        if rest or other is not None:
            when = _narrowed(when, repr(rule), scope)
        if when is None:
            return self.value(rule, scope)
        test = Syntax.parse(when).node
        then = self.value(rule, scope.assuming(test, True))
        otherwise = self.conditional(
            rest or [(None, other)],
            scope.assuming(test, False),
            rule if rest and other is None else other if rest else None,
        )
        return f"{f'({then})' if _is_conditional(then) else then} if {when} else {otherwise}"

    def named(self, stem: str, text: str) -> str:
        if not self.names_parts or _unproven(text, self.scope):
            return text
        for name, value in self.let.items():
            if value == text:
                return name
        names = (f"{stem}{n if n > 1 else ''}" for n in itertools.count(1))
        name = next(n for n in names if n not in self.let and n not in self.scope.names)
        self.let[name] = text
        return name

    def tensor(self, rule: TensorRule, scope: Scope) -> str:
        shape, dtype, device = (self.value(part, scope) for part in _parts(rule)[:3])
        strides = [text for _, text in rule.strides.cases]
        like = shape.removesuffix(".shape")
        tensors = [t for t in (like, dtype.removesuffix(".dtype")) if t not in rule.elsewhere]
        base = device.removesuffix(".device") if re.fullmatch(r"[\w\[\]]+\.device", device) else ""
        # Tensors that were only ever seen on one device are taken to share it.
        owner = next((t for t in reversed(tensors) if base and self.is_tensor(t, scope)), base)
        like_layout = f"dense_strides({{shape}}, {like}.dim_order())" * bool(
            base and like in tensors
        )
        if strides == [like_layout]:
            return _call(
                "torch.empty_like", [like], dtype=dtype if dtype != f"{like}.dtype" else ""
            )
        if len(rule.dtype.cases) > 1 or len(dtype) > _LONG:
            dtype = self.named("out_dtype", dtype)
        if len(rule.shape.cases) > 1 or (strides != ["contiguous"] and len(shape) > _LONG / 2):
            shape = self.named("shape", shape)
        options = {"dtype": dtype * (dtype != f"{owner}.dtype"), "device": device * (not base)}
        maker = f"{owner}.new_" if owner else "torch."

        def made(text: str) -> str:
            if text == "contiguous":
                return _call(f"{maker}empty", [shape], **options)
            if text == like_layout:
                return _call("torch.empty_like", [like], dtype=dtype * (dtype != f"{like}.dtype"))
            return _call(
                f"{maker}empty_strided", [shape, text.replace("{shape}", shape)], **options
            )

        return self.conditional([(when, made(text)) for when, text in rule.strides.cases], scope)

    @staticmethod
    def is_tensor(name: str, scope: Scope) -> bool:
        type = scope.names.get(name)
        return type is not None and (
            type.kind == "Tensor" or (name in scope.present and type.base == "Tensor")
        )


def _is_conditional(text: str) -> bool:
    return type(Syntax.parse(text).node).__name__ == "IfExp"


def _call(function: str, arguments: Sequence[str], **keywords: str) -> str:
    named = (f"{name}={value}" for name, value in keywords.items() if value)
    return f"{function}({', '.join([*arguments, *named])})"
