"""Lays out fitted results as a person would: `let` for what repeats, `cases` for what branches."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from codegen.infer.fit.state import Choice, ListRule, TensorRule, nested
from codegen.infer.fit.strides import CONTIGUOUS, SHAPE, in_order
from codegen.infer.grammar.nodes import Form, Node, call, choose, each, local, make, node_of, star
from codegen.infer.grammar.table import NEUTRAL, Table
from codegen.infer.rule import InferredRule
from codegen.spec.scope import Scope

#: Characters of a size or a dtype, past which it is worth a name.
_LONG = 28
#: Characters of a tensor or a shape, past which its parts get names. No real name counts.
_WIDE = 90


def render(
    table: Table,
    checks: Sequence[Node],
    results: Sequence[Any],
    dynamic: Mapping[Node, Node],
) -> InferredRule:
    """Returns the rule for `results`, laid out on the assumption that `checks` hold."""
    scope = table.scope
    for test in checks:
        scope = _assuming(scope, test)
    writer, parts = _Writer(table, scope, dict(dynamic)), list(nested(results))
    choices = (part for part in parts if isinstance(part, Choice) and len(part.cases) > 1)
    splits = {tuple(when for when, _ in choice.cases) for choice in choices}
    # With one list of conditions throughout, whole cases read better than conditionals.
    whens = splits.pop() if len(splits) == 1 else (None,)
    shapes = (p for t in parts if isinstance(t, TensorRule) for p in (t.shape, t.strides))
    is_short = len(whens) == 2 and all(len(part.cases) == 1 for part in shapes)
    if len(whens) == 1 or is_short or any(isinstance(p, ListRule) and p.loop for p in parts):
        returns = [writer.value(result, scope) for result in results]
        return writer.with_shared_size(returns)
    cases = []
    for index, when in enumerate(whens):
        picked = [_pick(result, index) for result in results]
        when = writer.narrowed(when, picked, scope)
        cases.append((when, [writer.value(each, _assuming(scope, when)) for each in picked]))
        scope = _assuming(scope, when and ~when)
    return InferredRule(cases, writer.let)


def _assuming(scope: Scope, test: Node | None) -> Scope:
    return scope.assuming(NEUTRAL.syntax(test).node, True) if test else scope


def _chosen(then: Node, when: Node, otherwise: Node) -> Node:
    """Returns a conditional, with its test positive and around only the part that it changes."""
    if when.form is Form.NOT or (when.label == "is" and otherwise.form is not Form.IF):
        then, when, otherwise = otherwise, ~when, then
    pairs = list(zip(then.parts, otherwise.parts))
    differing = [at for at, (a, b) in enumerate(pairs) if a is not b]
    is_alike = (then.form, then.label, len(then.parts)) == (
        otherwise.form,
        otherwise.label,
        len(otherwise.parts),
    )
    if (
        is_alike
        and len(pairs) > 1
        and len(differing) == 1
        and then.form in (Form.TUPLE, Form.ARITHMETIC)
    ):
        a, b = pairs[differing[0]]
        # A test on a size would compute both sides, and one may not exist.
        if (
            Form.STAR not in (a.form, b.form)
            and when.form in (Form.ARGUMENT, Form.COMPARISON)
            and (not when.parts or when.label == "is not")
        ):
            return make(
                then.form, then.label, *(x if x is y else _chosen(x, when, y) for x, y in pairs)
            )
    return choose(then, when, otherwise)


def _pick(rule: Any, index: int) -> Any:
    """Returns `rule` with each choice in it replaced by its case at `index`."""
    if isinstance(rule, TensorRule):
        return TensorRule._make([*(Choice([(None, _pick(p, index))]) for p in rule[:4]), *rule[4:]])
    if isinstance(rule, ListRule):
        return ListRule([_pick(item, index) for item in rule.items])
    if isinstance(rule, Choice):
        return _pick(rule.cases[min(index, len(rule.cases) - 1)][1], index)
    return rule


class _Writer:
    """Turns fitted results into nodes, and collects in `let` the values that it names."""

    def __init__(self, table: Table, scope: Scope, let: dict[Node, Node]) -> None:
        self.table, self.scope, self.let = table, scope, let

    def unproven(self, rules: Sequence[Any], scope: Scope) -> list[Node]:
        """Returns the optionals that `rules` use without a test, and that may be None here."""
        nodes = [node for rule in nested(rules) if isinstance(rule, Node) for node in rule.walk()]
        tested = {
            node.parts[0] for node in nodes if node.parts and node.label in ("is", "is not", "or")
        }
        absent = (name for name in self.table.optionals if NEUTRAL.name(name) not in scope.present)
        return [name for name in absent if name in nodes and name not in tested]

    def narrowed(self, when: Node | None, rules: Sequence[Any], scope: Scope) -> Node | None:
        """Returns `when`, with a test that each optional in `rules` is given.

        That changes the answer for no accepted probe.
        """
        for name in self.unproven(rules, _assuming(scope, when)):
            when = ~name.is_none & when if when else ~name.is_none
        return when

    def value(self, rule: Any, scope: Scope) -> Node:
        """Returns the node for a fitted rule of any kind."""
        if isinstance(rule, TensorRule):
            return self.tensor(rule, scope)
        if isinstance(rule, ListRule):
            items = [self.value(item, scope) for item in rule.items]
            if rule.loop:
                looped = each(items[rule.looped], rule.loop)
                items[rule.looped] = star(looped)
                return node_of(items) if items[1:] else looped
            return node_of(items)
        return self.conditional(rule.cases, scope) if isinstance(rule, Choice) else node_of(rule)

    def conditional(
        self, cases: Sequence[tuple[Any, Any]], scope: Scope, other: Any = None
    ) -> Node:
        """Returns `cases` as nested conditionals.

        `other` is the value for calls that lack an optional of the last case, of which none was
        seen.
        """
        (when, rule), rest = cases[0], cases[1:]
        if rest or other is not None:
            when = self.narrowed(when, [rule], scope)
        if when is None:
            return self.value(rule, scope)
        fallback = (rule if other is None else other) if rest else None
        otherwise = self.conditional(rest or [(None, other)], _assuming(scope, ~when), fallback)
        return _chosen(self.value(rule, _assuming(scope, when)), when, otherwise)

    def named(self, stem: str, node: Node) -> Node:
        """Returns a new `let` name for `node`, or `node` itself if it cannot have one.

        A `let` stands outside any loop, and is typed before any test of an optional.
        """
        is_outer = set(node.variables) <= {*self.table.arguments, *self.let}
        if not is_outer or self.unproven([node], self.scope) or node.has("dynamic"):
            return node
        names = (local(f"{stem}{n if n > 1 else ''}") for n in itertools.count(1))
        return next(name for name in names if self.let.setdefault(name, node) is node)

    def with_shared_size(self, returns: Sequence[Node]) -> InferredRule:
        """Returns a rule of one case, with a name for its longest repeated size if that is long."""
        nodes = Counter(node for root in (*self.let.values(), *returns) for node in root.walk())
        sizes = [node for node, n in nodes.items() if n > 1 and node.form is Form.ARITHMETIC]
        size, let = max(sizes, key=lambda node: node.width, default=node_of(0)), dict(self.let)
        names = {size: self.named("size", size)} if size.width >= _LONG else {}
        let = self.let | {name: value.replaced(names) for name, value in let.items()}
        return InferredRule([(None, [value.replaced(names) for value in returns])], let)

    def tensor(self, rule: TensorRule, scope: Scope) -> Node:
        """Returns the call that makes a tensor: `empty_like`, `new_empty` or a strided form."""
        shape, dtype, device = (self.value(part, scope) for part in rule[:3])
        like, base = shape.owner_of("shape"), device.owner_of("device")
        like = like if base and like not in rule.elsewhere else None
        # Tensors that were only ever seen on one device are taken to share it.
        owners = (t for t in (dtype.owner_of("dtype"), like) if t and t not in rule.elsewhere)
        tensors = self.table.of_type("Tensor")
        owner = base and next(
            (t for t in owners if t in tensors and not self.unproven([t], scope)), base
        )
        layouts, as_like = [node for _, node in rule.strides.cases], like and in_order(like)
        if layouts != [as_like] and (len(rule.dtype.cases) > 1 or dtype.width > _LONG):
            dtype = self.named("out_dtype", dtype)
        is_repeated = layouts not in ([CONTIGUOUS], [as_like]) and shape.width > _LONG / 2
        whole = (
            owner.method("new_empty", shape, dtype=dtype)
            if owner
            else call("torch.empty", shape, dtype, device)
        )
        if len(NEUTRAL.text(shape)) > _WIDE and shape.form is Form.TUPLE:
            long = (
                p for p in shape.parts if len(NEUTRAL.text(p)) > _LONG and p.form is not Form.STAR
            )
            shape = shape.replaced({size: self.named("size", size) for size in long})
        is_repeated |= len(NEUTRAL.text(whole)) > _WIDE + 10 and layouts != [as_like]
        if len(rule.shape.cases) > 1 or is_repeated:
            shape = self.named("shape", shape)

        def made(layout: Node) -> Node:
            source = like if layout is as_like else owner
            options = {"dtype": None if source and dtype is source.dtype else dtype}
            if layout is as_like:
                return call("torch.empty_like", like, **options)
            strides = [] if layout is CONTIGUOUS else [layout.replaced({SHAPE: shape})]
            name = "empty_strided" if strides else "empty"
            if owner:
                return owner.method(f"new_{name}", shape, *strides, **options)
            return call(f"torch.{name}", shape, *strides, **options, device=device)

        return self.conditional([(when, made(node)) for when, node in rule.strides.cases], scope)
