"""`scan` and `fix` on objects in memory, as in a notebook."""

import textwrap

HEAD = """
    import codegen, numpy as np, torch
    from torch.export import Dim

    @torch.library.custom_op("m::repeat", mutates_args=())
    def repeat(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, x])

    class Inner(torch.nn.Module):
        def forward(self, x):
            return repeat(x)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def forward(self, x, *, scale):
            return self.inner(x) * scale

    call = Model(), (torch.ones(3, 2),), {"scale": torch.tensor(2.0)}
    shapes = {"x": {0: Dim.DYNAMIC}, "scale": None}

    def check(program):
        x, scale = torch.randn(7, 2), torch.tensor(3.0)
        torch.testing.assert_close(program.module()(x, scale=scale), torch.cat([x, x]) * 3)
        assert any(str(node.target).startswith("fakegen.") for node in program.graph.nodes)

    def rules(report):
        return [(f.rule.name, f.op) for f in report.findings]
"""


def test_a_report_applies_its_fixes_with_exports_options(write, python, tmp_path):
    script = """
    for strict in (True, False):
        options = dict(dynamic_shapes=shapes, strict=strict, preserve_module_call_signature=("inner",))
        report = codegen.scan(*call, **options, probe=False)
        assert rules(report) == [("missing-fake-kernel", "m::repeat")], report
        assert not report.successful()
        assert report.findings[0].location.text.strip() == "return repeat(x)"
    program = report.apply_suggested_fixes("ops.yaml", "gen", budget=600)
    check(program)
    assert [e.fqn for e in program.module_call_graph if e.signature] == ["", "inner"]
    assert codegen.scan(*call, **options, probe=False).successful()
    check(codegen.fix(*call, dynamic_shapes=shapes, strict=True, out="ops.yaml", budget=600))
    """
    python(write("run.py", HEAD + script))
    assert "m::repeat" in (tmp_path / "ops.yaml").read_text()


def test_a_drafted_program_is_reported_and_repaired(write, python):
    script = """
    draft = torch.export.draft_export(*call, dynamic_shapes=shapes)
    report = codegen.scan(draft)
    assert rules(report) == [("missing-fake-kernel", "m::repeat")], report
    assert report.findings[0].location.text.strip() == "return repeat(x)"
    check(report.apply_suggested_fixes(budget=600))

    class Branches(torch.nn.Module):
        def forward(self, x):
            if x.shape[0] < 9:
                x = x + 1
            return x if x.sum().item() > 0 else -x

    draft = torch.export.draft_export(Branches(), (torch.ones(3),), dynamic_shapes=[[Dim("n")]])
    found = {(f.rule.name, f.location.text.strip()) for f in codegen.scan(draft).findings}
    assert found >= {
        ("constraint-violation", "if x.shape[0] < 9:"),
        ("data-dependent-expression", "return x if x.sum().item() > 0 else -x"),
    }, found
    """
    python(write("run.py", HEAD + script))


def test_functions_of_a_session_are_wrapped_and_a_branch_is_left_to_the_user(write, python):
    script = """
    def smooth(x, by=1.0):
        return torch.from_numpy(np.tanh(x.numpy()) * by)

    class Smooth(torch.nn.Module):
        def forward(self, x):
            return smooth(x) + 1

    for _ in range(2):
        program = codegen.fix(Smooth(), (torch.ones(3),), dynamic_shapes=[[Dim.DYNAMIC]], budget=400)
        x = torch.randn(5)
        torch.testing.assert_close(program.module()(x), x.tanh() + 1)
    try:
        codegen.fix(lambda x: x if x.sum() > 0 else -x, (torch.ones(3),))
    except codegen.FakegenError as error:
        print(*(f.rule.name for f in error.findings))
    """
    assert python("-c", textwrap.dedent(HEAD + script)).stdout == "data-dependent-expression\n"
