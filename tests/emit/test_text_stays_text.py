"""No text of a spec or a rules file becomes code, or drives a terminal."""

import ast
import json
import subprocess

import pytest
import torch

from codegen import FileManager, generate

HOSTILE = [
    '"); abort(); //',
    "''' + exit() + \"\"\"",
    "*/ #error \\",
    "??/",
    "a\n\n\n#error b\r\f",
    "{{ 7 * 7 }} {0} ${x} %s",
    "\x1b[2J\x07\u202e\u2028 é形💥",
]


def spec_of(texts):
    ops = [
        {
            "func": f'text::op{index}(Tensor x, str mode="{"".join(map(octal, text.encode()))}") -> Tensor',
            "flagged": "missing-fake-kernel",
            "define": True,
            "requires": f"mode == {text!a}",
            "returns": "torch.empty_like(x)",
        }
        for index, text in enumerate(texts)
    ]
    return json.dumps({"version": 1, "ops": ops})


def octal(byte):
    return f"\\{byte:03o}"


def test_in_python(write, tmp_path):
    generate(tmp_path, write("ops.yaml", spec_of(HOSTILE)), shards=1)
    module = ast.parse((tmp_path / "python/fakes/_kernels_0.py").read_bytes())
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    for text, function in zip(HOSTILE, functions, strict=True):
        check, _ = function.body
        assert function.args.defaults[0].value == text
        assert check.value.args[0].comparators[0].value == text


def test_in_cpp(write, tmp_path, link):
    generated = generate(tmp_path, write("ops.yaml", spec_of(HOSTILE)), shards=1)
    torch.ops.load_library(link(generated.cpp_sources))
    x = torch.empty(2, device="meta")
    for index, text in enumerate(HOSTILE):
        op = getattr(torch.ops.text, f"op{index}")
        assert op(x).shape == op(x, text).shape == (2,)
        with pytest.raises(RuntimeError, match="requires `mode == "):
            op(x, text[:-1])


def test_in_cmake(tmp_path):
    names = sorted(['a"b', "a;b", "${x}", "a)\nb", "a#b", "@x@", "é 形"])
    with FileManager(tmp_path) as files:
        for name in names:
            files.write(name, lambda: "")
        files.write_outputs("NAMES", "names.cmake")
    script = 'include(names.cmake)\nforeach(name IN LISTS NAMES)\nmessage("${name}")\nendforeach()'
    (tmp_path / "print.cmake").write_text(script)
    done = subprocess.run(["cmake", "-P", "print.cmake"], cwd=tmp_path, capture_output=True)
    assert done.stderr.decode() == "".join(f"{tmp_path}/{name}\n" for name in names)


def test_on_a_terminal(write, fakegen):
    text = "\x1b[2J\x07\x9b\u202e\r"
    op = {"func": f"a::f(Tensor x{text}) -> ()", text: text, "flagged": text, "python": text}
    rules = {"version": 1, "rules": [{"name": text, "level": text}]}
    spec = write(f"ops{text}.yaml", json.dumps({"version": 1, "ops": [op]}) + " # \u202e")
    arguments = ["--spec", spec, "--rules", write("rules.yaml", json.dumps(rules))]
    errors = fakegen(*arguments, "--install-dir", "gen", status=2).stderr
    assert errors.count("error[") == 6 and "\\x1b[2J" in errors
    assert errors.replace("\n", "").isprintable()
