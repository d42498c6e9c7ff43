"""Whether a rule's Python may need the value of a symbolic size. If none does, a package is smaller."""

from collections.abc import Sequence

from codegen.spec import tree
from codegen.spec.builtin import Builtin
from codegen.spec.lowering import derived_body

#: These take any symbolic value as it is. One that is not listed is assumed to branch.
_SYMBOLIC = {
    *("+", "-", "*", "//", "%", "/", "neg", "<", "<=", ">", ">=", "==", "!=", "in", "not"),
    *("is", "is not", "min", "max", "sum", "prod", "all", "any", "len", "reversed"),
    *("to value", "to optional", "to float", "to flat", "@shape", "@ndim", "@dtype", "@device"),
    *(".dim", ".numel", ".new_empty", "torch.empty", "torch.empty_like"),
}
#: These take a symbolic first argument, and need the values of the others.
_INDEXING = {"[]", "[:]", ".size", ".stride"}


def may_branch(body: Sequence[tree.Statement]) -> bool:
    """Whether running `body` in Python may branch on a symbolic value, or specialise one."""
    return any(map(_branches, tree.walk(*body)))


def _branches(node: tree.Expression | tree.Statement) -> bool:
    match node:
        case tree.Branch(test):
            return test.type.symbolic
        case tree.Conditional(_, test):
            return test.type.symbolic and not node.stays_symbolic
        case tree.Comprehension(condition=test):
            return bool(test and test.type.symbolic)
        case tree.Apply(_, builtin, arguments):
            return _call_branches(builtin, arguments)
    return False


def _call_branches(builtin: Builtin, arguments: Sequence[tree.Expression]) -> bool:
    symbolic = [argument.type.symbolic for argument in arguments]
    if builtin.name in _INDEXING:
        return any(symbolic[1:])
    if builtin.name == "*" and arguments[0].type.kind != arguments[1].type.kind:
        return any(a.type.symbolic and a.type.kind != "list" for a in arguments)
    if builtin.name in _SYMBOLIC:
        return False
    if builtin.returns:
        plain = (not parameter.type.symbolic for parameter in builtin.parameters)
        return any(a and b for a, b in zip(symbolic, plain)) or may_branch(derived_body(builtin))
    return any(symbolic) or any(argument.type.base == "Tensor" for argument in arguments)
