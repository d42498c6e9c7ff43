"""The formatter breaks most lines itself, and must give what black gives."""

import ast
import random

import black

from codegen.emit.formatting import Formatter


class Drawn(random.Random):
    """Draws code in the forms that the Python writer emits."""

    def name(self):
        return "n" * self.randint(1, 40)

    def string(self):
        return f'"{"".join(self.choices("ab (,)", k=self.randrange(100)))}"'

    def several(self, make, least=1):
        return ", ".join(make() for _ in range(self.randint(least, 4)))

    def call(self, depth):
        keyword = self.choice(["", f", {self.name()}={self.value(depth)}"])
        given = self.several(lambda: self.value(depth))
        return f"{self.choice(['', 'x.'])}{self.name()}({given}{keyword})"

    def value(self, depth):
        if depth == 0 or self.random() < 0.5:
            return self.choice([self.name(), self.name(), self.string(), "-1", "x.shape[1:]"])
        forms = [
            lambda: self.call(depth - 1),
            lambda: f"({self.several(lambda: self.value(depth - 1), 2)})",
            lambda: f"({self.value(depth - 1)},)",
            lambda: f"[{self.several(lambda: self.value(depth - 1))}]",
            lambda: f"{self.name()} * {self.call(depth - 1)}",
            lambda: f"{self.name()} if {self.name()} else {self.name()}",
        ]
        return self.choice(forms)()

    def kernel(self):
        options = self.choice(["", f", {self.name()}={self.call(0)}"])
        parameters = self.several(lambda: f"{self.name()}: {self.choice(['Tensor', 'int | None'])}")
        result = self.choice(["Tensor", "None", "tuple[Tensor, Tensor | None, list[Tensor]]"])
        returned = self.several(lambda: self.value(2))
        body = self.choice([self.call(1), f"{self.name()} = {self.value(2)}", f"return {returned}"])
        head = f"@kernel({self.string()}{options})\ndef {self.name()}({parameters}) -> {result}:"
        return f"{head}\n    {body}"


def test_it_formats_a_kernel_as_black_does():
    mode = black.Mode({black.mode.TargetVersion.PY310})
    for seed in range(400):
        code = Drawn(seed).kernel()
        formatted = Formatter({})(code)
        assert ast.dump(ast.parse(formatted)) == ast.dump(ast.parse(code))
        assert formatted == black.format_str(formatted, mode=mode)
        # Only for several results does it choose among the forms that black leaves alone.
        if not isinstance(ast.parse(code).body[0].body[0].value, ast.Tuple):
            assert formatted == black.format_str(code, mode=mode)
