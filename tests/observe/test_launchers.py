"""The launchers that a library's source has, and that no op reaches."""

from codegen.observe.capture.launchers import findings

KERNELS = """
    import triton

    @triton.autotune([], key=[])
    @triton.jit
    def _scale(x): ...

    @cute.jit
    def _other(x): ...
"""
LAYERS = """
    import torch
    from scanned.kernels import _other, _scale

    def loose(x):
        _scale[(1,)](x)

    def forward_part(x):
        kernel = _scale
        kernel[(1,)](x)

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward_part(x)

    def behind_an_op(x):
        _scale[(1,)](x)

    @torch.library.custom_op("lib::op", mutates_args=())
    def op(x):
        behind_an_op(x)

    def registered(x):
        _scale[(1,)](x)

    library.impl("registered", registered, "CUDA")

    def looks_alike(x):
        TABLE[0](x), _other[(1,)](x)
"""


def test_it_lists_what_would_become_an_op(write, tmp_path, monkeypatch):
    files = {"__init__": "raise SystemExit", "kernels": KERNELS, "layers": LAYERS, "broken": "def"}
    for name, text in files.items():
        write(f"scanned/{name}.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    found = findings(["scanned", "no_such_module"])
    assert [(each.message, each.location.line) for each in found] == [
        ("scanned.layers.loose launches _scale, and is not an op", 4),
        ("scanned.layers.Scale launches _scale, and is not an op", 11),
    ]
    assert not any(each.fails for each in found) and "fakegen record" in found[0].hint
    assert findings(["scanned.layers"]) == found and findings(["scanned.kernels"]) == []
