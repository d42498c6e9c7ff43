"""`fix` does not pass off a rule that fixes a size which the user left dynamic."""

CASE = """
    import torch
    from torch.export import Dim

    @torch.library.custom_op("case::picky", mutates_args=())
    def picky(x: torch.Tensor) -> torch.Tensor:
        if x.numpy().ndim != 2 or x.shape[1] not in (9, 1234):
            raise ValueError("bad input")
        return x * 2

    def model(x):
        return picky(x)

    example_args = (torch.randn(4, 9),)
    dynamic_shapes = ({{0: Dim.AUTO, 1: Dim.{}}},)
"""


def test_a_domain_that_fixes_a_dynamic_size_is_reported(write, fix):
    write("case.py", CASE.format("AUTO"))
    printed = fix(status=1, budget=300)
    assert "1234" in printed and "make the size static" in printed
    write("case.py", CASE.format("STATIC"))
    fix(budget=300)
