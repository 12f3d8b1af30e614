"""The graph passes, and the loops and branches that they enter."""

import re

import numpy as np

import loopcast as lc
from loopcast.codegen.graph import nodes as g
from loopcast.plugins import Plugin


def recurrent(w, h, trips):
    for _ in range(trips):
        while h.max() > 1:
            h = np.tanh(h @ w) if h[0, 0] > 0 else h / 2
    return h


def arguments():
    rng = np.random.default_rng(0)
    return rng.random((128, 128)) / 64, rng.random((128, 128)) + 1, 9


def test_a_product_inside_loops_is_a_matmul_until_patterns_run():
    lowered = lc.kernel(recurrent).lower(*arguments())
    assert lowered.stages[:7] == (
        "graph",
        "differentiate",
        "apply_plugin_patterns",
        "apply_patterns",
        "hoist_constants",
        "fuse",
        "logical",
    )
    traced, replaced = lowered.stage("graph"), lowered.stage("apply_patterns")
    nest = r"\n  for \w+ in range\(0, 9\) {\n.*\n    while \w+ {\n.*\n      if \w+ {\n"
    assert re.search(nest + r".* = matmul\(\w+, w\).*} else {.*} again if", traced, re.DOTALL)
    assert "call tiled_product(" in replaced and "matmul(" not in replaced
    assert "# group 2" in lowered.stage("fuse") and "# group" not in replaced


def test_a_pass_leaves_its_graph_as_it_was():
    stages = lc.kernel(recurrent).lower(*arguments())._graph.stages
    traced, replaced = (set(stages[name].walk()) for name in ("graph", "apply_patterns"))
    assert {g.For, g.While, g.If, g.MatMul} <= set(map(type, traced))
    for nodes in (traced, replaced):
        assert all(nodes.issuperset(node.operands) for node in nodes)


def test_a_costly_value_is_stored_once_across_an_external_call():
    def function(x, w):
        points = np.tanh(x)
        return (points - 1) @ np.linalg.inv(w), (points + 1) @ w

    text = lc.jit(function).lower(np.ones((64, 32)), np.eye(32)).stage("logical")
    assert len(re.findall(r"\bstore ", text)) == 3


def test_a_plugins_pattern_may_bring_a_table_into_a_loop():
    row = np.linspace(0, 1, 128)

    def tanh_as_table(node):
        return node.operator == "tanh" and node.operands[0].array * 0 + row

    plugins = [Plugin(patterns=[tanh_as_table])]
    got = lc.kernel(recurrent, backend="reference", plugins=plugins)(*arguments())
    np.testing.assert_array_equal(got, np.tile(row, (128, 1)))
