"""Opening and closing C++ namespaces."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NamespaceHelper:
    """The text around a declaration in a C++ namespace.

    >>> helper = NamespaceHelper.from_namespaced_entity("vendor::cpu::pool")
    >>> helper.prologue, helper.entity_name
    ('namespace vendor {\\nnamespace cpu {', 'pool')
    """

    namespace: str
    entity_name: str = ""
    max_level: int = 2

    def __post_init__(self) -> None:
        if not all(level.isidentifier() for level in self._levels):
            raise ValueError(f"`{self.namespace}` is not a C++ namespace")
        if len(self._levels) > self.max_level:
            raise ValueError(
                f"`{self.namespace}` is {len(self._levels)} namespaces deep; "
                f"the limit is {self.max_level}"
            )

    @classmethod
    def from_namespaced_entity(cls, name: str, max_level: int = 2) -> NamespaceHelper:
        """Split `a::b::entity` into its namespace and its last part."""
        namespace, _, entity = name.removeprefix("::").rpartition("::")
        return cls(namespace, entity, max_level)

    @property
    def _levels(self) -> list[str]:
        return self.namespace.split("::") if self.namespace else []

    @property
    def prologue(self) -> str:
        """The lines that open the namespace."""
        return "\n".join(f"namespace {level} {{" for level in self._levels)

    @property
    def epilogue(self) -> str:
        """The lines that close the namespace."""
        return "\n".join(f"}} // namespace {level}" for level in reversed(self._levels))
