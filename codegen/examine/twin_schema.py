"""The schema that says what an op was seen to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codegen.evidence.probes import Outcome, Probe
from codegen.spec.schema import Alias, Schema


def corrected(
    schema: Schema, written: Sequence[int], observed: list[tuple[Probe, Outcome]]
) -> Schema:
    """`schema` with its writes declared. A result stays an alias only if it is a written argument."""
    taken = {name for a in schema.arguments for alias in a.aliases for name in alias.before}
    letters = (
        letter
        for letter in (f"{c}{n or ''}" for n in range(9) for c in "abcdefghij")
        if letter not in taken
    )
    arguments = []
    for position, argument in enumerate(schema.arguments):
        if (
            position in written
            and not argument.is_written
            or (argument.is_written and "$" in argument.aliases[0].before[0])
        ):
            name = (next(letters),)
            argument = replace(
                argument, aliases=(Alias(name, name, True, "[]" in str(argument.type)),)
            )
        arguments.append(argument if argument.is_written else replace(argument, aliases=()))
    always = set.intersection(*({a for a in outcome.aliases} for _, outcome in observed))
    returned = {
        i: p
        for i, p, same in always
        if same and p >= 0 and str(arguments[p].type) == str(schema.returns[i].type) == "Tensor"
    }
    returns = (
        replace(r, aliases=arguments[returned[i]].aliases if i in returned else ())
        for i, r in enumerate(schema.returns)
    )
    return replace(schema, arguments=tuple(arguments), returns=tuple(returns))
