"""Reading a YAML file's structure, and collecting what is wrong with it."""

import difflib
from collections.abc import Collection, Iterable

from codegen.diagnostics.catalog import rule
from codegen.diagnostics.model import Finding
from codegen.files import yaml_nodes
from codegen.files.source import Location, Source
from codegen.files.yaml_nodes import YamlNode

VERSION = 1
MAX_FINDINGS = 1000

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a "did you mean" hint with the choice closest to `word`; empty if none is close."""
    close = difflib.get_close_matches(word[:100], list(choices), n=1)
    return f"did you mean `{close[0]}`?" if close else ""


class Document:
    """Reads typed values from a YAML file's nodes, and collects the errors in `findings`.

    An accessor reports a node of the wrong type and returns an empty value, so reading goes on.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.findings: list[Finding] = []

    def report(self, name: str, at: YamlNode | Location, detail: str, hint: str = "") -> None:
        """Adds a finding of the failure rule `name`, unless it is a repeat or past the limit."""
        if len(self.findings) < MAX_FINDINGS:
            location = at.locate(self.source) if isinstance(at, YamlNode) else at
            finding = rule(name).finding(location, hint=hint, detail=detail)
            if finding not in self.findings:
                self.findings.append(finding)

    def top_level(self, what: str, keys: Collection[str]) -> dict[str, YamlNode]:
        """Parses the file and returns its top-level keys; none if its YAML or version is wrong."""
        try:
            root = yaml_nodes.parse(self.source)
        except yaml_nodes.YamlError as error:
            self.report("invalid-yaml", error.location, error.message, error.hint)
            return {}
        version = root.get("version")
        number = version.text.strip().removesuffix(".0") if version else ""
        if version and number != str(VERSION):
            newer = number.isascii() and number.isdigit() and number.strip("0")
            detail = f"this release reads version {VERSION}, not `{version.text}`"
            hint = "upgrade torch-fakegen" if newer else f"write `version: {VERSION}`"
            self.report("unsupported-version", version, detail, hint)
            return {}
        if root.is_null:
            self.report("missing-key", root, f"{what} is empty", f"start with `version: {VERSION}`")
            return {}
        return self.mapping(root, what, ("version", *keys), required=("version",))

    def mapping(
        self,
        node: YamlNode | None,
        what: str,
        keys: Collection[str] | None = None,
        required: Collection[str] = (),
    ) -> dict[str, YamlNode]:
        """Returns a mapping's values by key, and reports unknown, repeated and missing keys.

        `what` names the node in messages. With no `keys`, any key is allowed.
        """
        if node is None or (node.is_null and not required):
            return {}
        if node.kind != "mapping":
            self.report("wrong-type", node, f"{what} must be a mapping of keys to values")
            return {}
        result: dict[str, YamlNode] = {}
        for key, value in node.pairs():
            if key.kind != "scalar":
                self.report("wrong-type", key, f"a key of {what} must be a name")
            elif keys is not None and key.text not in keys:
                hint = suggestion(key.text, keys) or f"the keys are {', '.join(keys)}"
                self.report("unknown-key", key, f"`{key.text}` is not a key of {what}", hint)
            elif key.text in result:
                self.report("duplicate-key", key, f"`{key.text}` is given twice in {what}")
            else:
                result[key.text] = value
        for name in required:
            if name not in result:
                self.report("missing-key", node, f"{what} has no `{name}`")
        return result

    def items(self, node: YamlNode | None) -> list[YamlNode]:
        """Returns a sequence's items. Null is an empty list, and any other node a list of one."""
        if node is None or node.is_null:
            return []
        return node.items if node.kind == "sequence" else [node]

    def text(self, node: YamlNode | None, what: str) -> str | None:
        """Returns a scalar's stripped text; None if it is absent, blank or not a scalar."""
        if node is None:
            return None
        if node.kind != "scalar" or not node.text.strip():
            self.report("wrong-type", node, f"{what} must be text")
            return None
        return node.text.strip()

    def choice(self, node: YamlNode | None, what: str, choices: Collection[str]) -> str | None:
        """Returns a scalar's text; None if it is absent or not one of `choices`."""
        text = self.text(node, what)
        if node is None or text is None or text in choices:
            return text
        hint = suggestion(text, choices) or f"choose from {', '.join(choices)}"
        self.report("unknown-name", node, f"`{text}` is not {what}", hint)
        return None

    def boolean(self, node: YamlNode | None, what: str) -> bool:
        """Returns a boolean's value; False if it is absent or not a boolean."""
        if node is None:
            return False
        if not self.is_boolean(node):
            self.report("wrong-type", node, f"{what} must be true or false")
        return _BOOLEANS.get(node.text.strip().lower(), False)

    @staticmethod
    def is_boolean(node: YamlNode) -> bool:
        """Whether the node is spelled as a YAML boolean, such as `true` or `off`."""
        return node.text.strip().lower() in _BOOLEANS
