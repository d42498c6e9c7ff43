"""An error inside one schema or expression."""


class Problem(Exception):
    """An error in a schema or an expression.

    `rule` names a failure rule, and `offset` and `length` span the faulty text.
    """

    def __init__(
        self, rule: str, detail: str, offset: int = 0, length: int = 1, hint: str = ""
    ) -> None:
        super().__init__(detail)
        self.rule, self.detail, self.hint = rule, detail, hint
        self.offset, self.length = offset, length


class Refusal(Exception):
    """A rule has no answer for these arguments."""
