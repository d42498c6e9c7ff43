"""Moves the lines of a function that compute outside torch into a function of their own."""

import ast
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.metadata import CodeRange

from codegen.files.source import Location

#: By node, a function from that node to what takes its place.
Replacements = Mapping[cst.CSTNode, Callable[[Any], Any]]
Places = Mapping[cst.CSTNode, CodeRange]

_MAKERS = matchers.OneOf(*map(matchers.Name, ("from_numpy", "as_tensor", "tensor", "new_tensor")))
#: A call that makes a tensor of an array.
_BACK_TO_TORCH = matchers.Call(matchers.Attribute(attr=_MAKERS) | matchers.Name("from_numpy"))
_COMPOUND = matchers.If() | matchers.For() | matchers.While() | matchers.With()
#: Code with variables of its own.
_SCOPES = matchers.OneOf(
    matchers.Lambda(),
    matchers.ListComp(),
    matchers.SetComp(),
    matchers.DictComp(),
    matchers.GeneratorExp(),
)


def extracted(module: cst.Module, places: Places, location: Location) -> Replacements:
    """Returns the changes that move the code which leaves torch at `location` into a new function.

    They are empty if it cannot be moved.
    """

    def innermost(kind: type) -> list[Any]:
        """The nodes of this kind around the location, innermost first."""
        nodes = (n for n, at in places.items() if at.start.line <= location.line <= at.end.line)
        found = [node for node in nodes if isinstance(node, kind)]
        return sorted(found, key=lambda node: -places[node].start.line)

    functions, blocks = innermost(cst.FunctionDef), innermost(cst.IndentedBlock)
    if not (functions and blocks):
        return {}
    function, body = functions[0], blocks[0].body
    first = next(at for at, each in enumerate(body) if places[each].end.line >= location.line)
    moved, arrays = _outside_torch(module, body[first:])
    loops = [n for n in innermost(cst.For) + innermost(cst.While) if n is not function]
    needed = _read_later(module, places, function, moved, loops)
    assigned = [name for each in moved for name in _names(module, each, ast.Store)]
    earlier = {name for each in moved[:-1] for name in _names(module, each, ast.Store)}

    # The new function returns the last statement's tensor if that is all the rest needs.
    # Otherwise it returns each variable that it assigns and the rest reads.
    conversion = _last_conversion(module, moved[-1], arrays)
    if conversion and not earlier & (needed | _rest_of(module, moved[-1], conversion)):
        lines, parts = [*moved[:-1], _returning(conversion)], [*moved[:-1], conversion]
        replaced: Any = conversion
    else:
        results = ", ".join(dict.fromkeys(name for name in assigned if name in needed))
        lines = parts = [*moved, cst.parse_statement(f"return {results}")]
        replaced = moved[-1]
    if any(map(_jumps, moved[:-1] if replaced is conversion else moved)):
        return {}
    bound = _bound_before(module, places, function, moved)
    new, call, is_method = _new_function(module, function, lines, _inputs(module, bound, parts))

    changes: dict[cst.CSTNode, Callable[[Any], Any]] = {}
    changes |= dict.fromkeys(moved[:-1], lambda _: cst.RemoveFromParent())
    if replaced is conversion:
        changes[replaced] = lambda _: cst.parse_expression(call)
    else:
        changes[replaced] = lambda _: cst.parse_statement(f"{results} = {call}".lstrip(" ="))
    top = next(each for each in module.body if places[each].end.line >= location.line)
    changes[function if is_method else top] = lambda node: _before(new, node, is_method)
    return changes


def _jumps(statement: Any) -> bool:
    """Returns whether control may leave a statement other than at its end."""
    jumps: Any = matchers.Return() | matchers.Yield()
    if not isinstance(statement, (cst.For, cst.While)) or statement.orelse:
        jumps |= matchers.Break() | matchers.Continue()
    return bool(matchers.findall(statement, jumps))


def _bound_before(
    module: cst.Module, places: Places, function: Any, moved: Sequence[Any]
) -> set[str]:
    """Returns the variables of `function` that may have a value when `moved` starts."""
    parameters = matchers.findall(function.params, matchers.Param())
    bound = {each.name.value for each in parameters if isinstance(each, cst.Param)}
    first = places[moved[0]].start.line
    statements = matchers.findall(function.body, matchers.SimpleStatementLine() | _COMPOUND)
    for each in (each for each in statements if places[each].start.line < first):
        # Of a statement around `moved`, only the header has run.
        if places[each].end.line >= first:
            each = each.with_changes(body=cst.SimpleStatementSuite([cst.Pass()]))
        bound |= set(_names(module, each, ast.Store))
    return bound


def _read_later(
    module: cst.Module, places: Places, function: Any, moved: Sequence[Any], loops: Sequence[Any]
) -> set[str]:
    """Returns the variables that `function` may read after the `moved` statements have run.

    Inside `loops`, that includes what their next turn reads.
    """
    start = places[loops[-1]].start.line if loops else places[moved[-1]].end.line + 1
    statements = matchers.findall(function.body, matchers.SimpleStatementLine())
    headers = matchers.findall(function.body, _COMPOUND)
    later = [each for each in (*statements, *headers) if places[each].start.line >= start]
    later = [each for each in later if each not in moved]
    return {name for each in later for name in _names(module, each, ast.Load)}


def _new_function(
    module: cst.Module, function: cst.FunctionDef, lines: list[Any], inputs: Sequence[str]
) -> tuple[cst.FunctionDef, str, bool]:
    """Returns a function whose body is `lines`, the text of its call, and whether it is a method."""
    name = _free_name(module, f"{function.name.value.strip('_')}_in_numpy")
    is_method = "self" in inputs
    given = ", ".join(each for each in inputs if each != "self")
    call = f"{'self.' if is_method else ''}{name}({given})"
    parameters = ", ".join(filter(None, ("self" if is_method else "", given)))
    new: Any = cst.parse_statement(f"def {name}({parameters}): pass")
    lines[0] = lines[0].with_changes(leading_lines=())
    return new.with_changes(body=cst.IndentedBlock(lines)), call, is_method


def _outside_torch(module: cst.Module, statements: Sequence[Any]) -> tuple[list[Any], set[str]]:
    """Returns the statements up to the last that uses what the first computes outside torch.

    Also returns the variables that hold such values.
    """
    arrays, last = set[str](), 0
    for at, statement in enumerate(statements):
        if at == 0 or arrays & set(_names(module, statement, ast.Load)):
            last = at
            stored = set(_names(module, statement, ast.Store))
            is_tensor = _last_conversion(module, statement, arrays)
            arrays = arrays - stored if is_tensor else arrays | stored
        else:
            arrays -= set(_names(module, statement, ast.Store))
    return list(statements[: last + 1]), arrays


def _last_conversion(module: cst.Module, statement: Any, arrays: set[str]) -> Any:
    """Returns the statement's one call that makes a tensor, if all work outside torch is in that."""
    calls = matchers.findall(statement, _BACK_TO_TORCH)
    if not isinstance(statement, cst.SimpleStatementLine) or len(calls) != 1:
        return None
    if any(matchers.findall(s, _BACK_TO_TORCH) for s in matchers.findall(statement, _SCOPES)):
        return None
    rest = statement.deep_replace(calls[0], cst.Name("None"))
    leaves = matchers.findall(rest, matchers.Attribute(attr=matchers.Name("numpy")))
    return None if leaves or arrays & _rest_of(module, statement, calls[0]) else calls[0]


def _rest_of(module: cst.Module, statement: Any, call: cst.CSTNode) -> set[str]:
    """Returns the variables that a statement reads outside one call."""
    return set(_names(module, statement.deep_replace(call, cst.Name("None")), ast.Load))


def _names(module: cst.Module, node: cst.CSTNode, context: type) -> list[str]:
    """Returns the variables that a statement or an expression reads or assigns, in order."""
    code = module.code_for_node(node)
    code = f"({code})" if isinstance(node, cst.BaseExpression) else textwrap.dedent(code)
    nodes = list(ast.walk(ast.parse(code)))
    names = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context)]
    # `x += 1` reads `x` too.
    updated = (n.target for n in nodes if isinstance(n, ast.AugAssign) and context is ast.Load)
    names += (target for target in updated if isinstance(target, ast.Name))
    own = {name for node in nodes for name in _comprehension_variables(node)}
    ordered = sorted(names, key=lambda name: (name.lineno, name.col_offset))
    imports = (n for n in nodes if isinstance(n, ast.alias) and context is ast.Store)
    imported = [each.asname or each.name.partition(".")[0] for each in imports]
    return [name.id for name in ordered if name not in own] + imported


def _comprehension_variables(node: ast.AST) -> set[ast.Name]:
    """Returns each use of a comprehension's own variables. Its first iterable lies outside it."""
    if not (loops := getattr(node, "generators", None)):
        return set()

    def names(part: ast.AST) -> set[ast.Name]:
        return {each for each in ast.walk(part) if isinstance(each, ast.Name)}

    own = {name.id for loop in loops for name in names(loop.target)}
    return {name for name in names(node) - names(loops[0].iter) if name.id in own}


def _inputs(module: cst.Module, bound: set[str], parts: Sequence[Any]) -> list[str]:
    """Returns those of the `bound` variables that `parts` may read before they assign them."""
    inputs, assigned = list[str](), set[str]()
    for part in parts:
        inputs += (n for n in _names(module, part, ast.Load) if n in bound - assigned)
        # An assignment in a branch or a loop may not happen.
        if isinstance(part, cst.SimpleStatementLine):
            assigned |= set(_names(module, part, ast.Store))
    return list(dict.fromkeys(inputs))


def _returning(value: Any) -> cst.SimpleStatementLine:
    return cst.SimpleStatementLine([cst.Return(value)])


def _free_name(module: cst.Module, wanted: str) -> str:
    options = (f"{wanted}{number or ''}" for number in range(len(module.code)))
    return next(name for name in options if f"def {name}(" not in module.code)


def _before(new: cst.FunctionDef, node: Any, is_method: bool) -> Any:
    """Returns `new` and then `node`, with PEP 8's blank lines. Comments stay with `node`."""
    blanks = [cst.EmptyLine(indent=False)] * (1 if is_method else 2)
    comments = [line for line in node.leading_lines if line.comment]
    above = [line for line in node.leading_lines if not line.comment]
    spaced = node.with_changes(leading_lines=[*blanks, *comments])
    return cst.FlattenSentinel([new.with_changes(leading_lines=above), spaced])
