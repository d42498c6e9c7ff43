import pytest

USE = """
    import sys, torch
    import case

    def observed(model, args):
        args = [arg.clone() for arg in args]
        results = model(*args)
        loss = sum(result.square().sum() for result in results if result.is_floating_point())
        parameters = list(model.parameters())
        return results, args, torch.autograd.grad(loss, parameters) if parameters else ()

    expected = observed(case.model, case.new_args)
    sys.modules["codegen"] = None
    import fakes

    program = torch.export.export(case.model, case.example_args, dynamic_shapes=case.dynamic_shapes)
    program = fakes.insert_guards(program)
    torch.export.save(program, "program.pt2")
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    compiled = torch.compile(case.model, fullgraph=True, dynamic=True, backend=sys.argv[1])
    compiled(*[arg.clone() for arg in case.example_args])
    for model in (case.model, program.module(), compiled):
        torch.testing.assert_close(observed(model, case.new_args), expected)
    getattr(case, "check", lambda: None)()
"""


@pytest.fixture
def fix(fakegen):
    """Runs `fix` on case.py, and returns what it prints."""

    def fix(*flags, status=0, budget=600):
        places = ("--out", "ops.yaml", "--install-dir", "gen", "--budget", budget)
        return fakegen("fix", "case.py", *places, *flags, status=status).stdout

    return fix


@pytest.fixture
def use(write, python):
    """Holds eager, exported and compiled results and gradients to those from before the repair."""
    return lambda backend="aot_eager": python(write("use.py", USE), backend, path=["gen/python"])
