"""What scan says of models that have no faulty op."""


def test_corrected_shapes_export_when_pasted(write, python):
    script = """
        import codegen, torch
        from torch.export import Dim

        class Model(torch.nn.Module):
            def __init__(self, body):
                super().__init__()
                self.body = body

            def forward(self, x, y):
                return self.body(x, y)

        n, m, D = Dim("n"), Dim("m"), Dim.DYNAMIC
        cases = [
            (lambda x, y: x if 4 < x.shape[0] <= 16 else y, 6, n, m, 'Dim("n", min=5, max=16)'),
            (lambda x, y: x + y, 6, n, m, '"y": {0: Dim("n")}'),
            (lambda x, y: x[1:] + y, 5, n, m, 'Dim("'),
            (lambda x, y: torch.cat([x, x]) + y, 12, n, m, '2*Dim("n")'),
            (lambda x, y: x if y.shape[0] <= 20 else y, 12, n, 2 * n, 'Dim("n", max=10)'),
            (lambda x, y: x if x.shape[0] % 3 == 0 else y, 6, n, m, "3*Dim("),
            (lambda x, y: x.view(2, 3), 6, n, m, 'Dim("m")'),
            (lambda x, y: x.view(2, 3), 6, D, D, '{0: Dim.STATIC}, "y": {0: Dim.DYNAMIC}'),
            (lambda x, y: x * len(x) + len(y), 6, D, n, '{"x": {0: Dim.STATIC}'),
            (lambda x, y: x if x.shape[0] != 9 else y, 4, n, m, "Dim.AUTO"),
        ]
        for body, length, first, second, wanted in cases:
            call = Model(body), (torch.ones(6), torch.ones(length))
            report = codegen.scan(*call, dynamic_shapes=({0: first}, {0: second}))
            assert {f.rule.name for f in report.findings} == {"constraint-violation"}, str(report)
            line = report.findings[0].hint.splitlines()[-1]
            assert wanted in line, (wanted, line)
            assert all("lambda x, y" in f.location.text for f in report.findings), str(report)
            exec(line)
            torch.export.export(*call, dynamic_shapes=dynamic_shapes)
    """
    python(write("run.py", script))


def test_the_supported_examples_of_exportdb_raise_no_alarm(write, python):
    script = """
        import codegen, os, sys
        from torch._export.db import examples
        from torch._export.db.case import SupportLevel

        names = examples.filter_examples_by_support_level(SupportLevel.SUPPORTED)
        for name in names:
            report = codegen.scan(os.path.join(os.path.dirname(examples.__file__), f"{name}.py"))
            if report.findings:
                print(report, flush=True)
        assert len(names) > 20
    """
    assert python(write("run.py", script)).stdout == ""


def test_right_fakes_and_harmless_escapes_raise_no_alarm(write, fakegen):
    case = """
        import torch
        from torch.export import Dim

        @torch.library.custom_op("m::positive", mutates_args=())
        def positive(x: torch.Tensor) -> torch.Tensor:
            return x[x > 0]

        positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))

        @torch.library.custom_op("m::bump", mutates_args=["x"])
        def bump(x: torch.Tensor) -> None:
            x.add_(1)

        TABLE = torch.arange(4.0)

        class Model(torch.nn.Module):
            def forward(self, x):
                assert TABLE.data_ptr() % 4 == 0
                bump(x)
                return positive(x)

        model, example_args, dynamic_shapes = Model(), (torch.randn(6),), ({0: Dim("n")},)
    """
    assert fakegen("scan", write("case.py", case).name).stdout == "case.py: no findings\n"
