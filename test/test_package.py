"""The package as a whole: what it ships, what imports what, and what it loads."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import abut
import pytest
from abut.passes.driver.registry import PASSES
from calling import EXAMPLES, ROOT, run_python

MAY_IMPORT = {
    "core": [],
    "dialect": [],
    "runtime": [],
    "bridge": ["dialect"],
    "importers": ["dialect", "bridge"],
    "backend": ["dialect", "bridge"],
    "passes": ["dialect", "bridge", "backend"],
}
"""Besides `core`. The layers after these may import all before them."""
LAYERS = [*MAY_IMPORT, "compiler", "__init__.py", "universe.py", "tools"]
SOURCES = [
    path.relative_to(ROOT)
    for layer in map(ROOT.joinpath, LAYERS)
    for path in (layer.rglob("*.py") if layer.is_dir() else [layer])
]


def package_of(path):
    return ".".join(["abut", *path.parent.parts])


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package_of(path))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def layer_of(name):
    top = name.split(".")[1]
    return top if top in LAYERS else "__init__.py"


def test_every_package_and_data_file_is_shipped():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert set(setup["packages"]) == set(map(package_of, SOURCES))
    for path in (path for layer in LAYERS for path in (ROOT / layer).rglob("*.mlir")):
        patterns = setup["package-data"][package_of(path.relative_to(ROOT))]
        assert any(map(path.match, patterns))


def test_a_layer_imports_only_what_it_may():
    def may_import(layer):
        return ["core", layer, *MAY_IMPORT.get(layer, LAYERS[: LAYERS.index(layer)])]

    own = [(path, name) for path in SOURCES for name in imports(path) if name.startswith("abut.")]
    assert [(p, name) for p, name in own if layer_of(name) not in may_import(p.parts[0])] == []


def test_no_stage_of_the_passes_imports_a_later_one():
    stages = ["legalize", "checks", "optimize", "check_buffers", "bufferize"]
    for i, stage in enumerate(stages):
        later = tuple(f"abut.passes.{each}." for each in stages[i + 1 :])
        own = (path for path in SOURCES if path.parts[:2] == ("passes", stage))
        assert [name for path in own for name in imports(path) if name.startswith(later)] == []


def test_every_pass_has_a_lit_test():
    lines = (line for path in ROOT.glob("test/**/*.mlir") for line in path.read_text().splitlines())
    words = set(re.findall(r"\w[\w-]*", " ".join(line for line in lines if "RUN:" in line)))
    assert set(PASSES) - words == set()


def test_no_modules_import_each_other():
    """The dialect is left out: xDSL's ops name their rewrites, which in turn build ops."""
    modules = {f"{package_of(p)}.{p.stem}".removesuffix(".__init__"): p for p in SOURCES}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)}
        for module, path in modules.items()
        if path.parts[0] != "dialect"
    }
    assert len(list(TopologicalSorter(graph).static_order())) > len(graph)


def test_only_the_bridge_imports_the_bindings():
    users = {p.parts[0] for p in SOURCES if any(n.startswith("torch_mlir") for n in imports(p))}
    assert users == {"bridge", "importers"}


def test_loading_abut_or_its_plugin_leaves_the_bindings_alone():
    script = """
import sys
import abut
assert not {"xdsl", "numpy"} & sys.modules.keys()
from xdsl.xdsl_opt_main import xDSLOptMain
xDSLOptMain(args=[sys.argv[1], "-p", "abut-raise,canonicalize"]).run()
assert "torch_mlir" not in sys.modules"""
    assert "abut.concat" in run_python(script, EXAMPLES / "scale.mlir")


def test_a_plain_program_loads_neither_ml_dtypes_nor_op_classes():
    script = """
import sys
import abut
abut.compile(sys.argv[1], cache=False)
assert not {"ml_dtypes", "torch_mlir.dialects.linalg"} & sys.modules.keys()"""
    run_python(script, EXAMPLES / "scale.mlir")


def test_the_public_names_exist_and_are_the_documented_ones():
    table = (ROOT / "docs" / "api.md").read_text().split("## Public names")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)", " ".join(cells))) == sorted(abut.__all__)
    assert all(getattr(abut, name) for name in abut.__all__)


@pytest.mark.peers
def test_abut_shares_a_process_with_other_copies_of_llvm():
    script = """
import runpy, sys
import torch, jax, iree.compiler.ir
assert jax.jit(lambda x: x + 1)(1) == 2
with iree.compiler.ir.Context():
    runpy.run_path(sys.argv[1])"""
    assert "equal to numpy's" in run_python(script, EXAMPLES / "demo.py")
