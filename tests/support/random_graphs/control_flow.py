"""Steps that add If, Loop and Scan nodes, with random subgraphs."""

from support.graph_builder import BOOL, INT64
from support.random_graphs.scope import Scope, Value


def create_subgraph_scope(g: Scope, x: Value) -> Scope:
    scope = Scope(g.context, g)
    scope.values.append(x)
    return scope


def add_if(g: Scope, x: Value) -> None:
    if g.depth == 2:
        return
    then, otherwise = create_subgraph_scope(g, x), create_subgraph_scope(g, x)
    results = [then.add_random_steps(g.choose(1, 2, 3)), then.choose_value()][: g.choose(1, 1, 2)]
    other = otherwise.add_random_steps(g.choose(0, 1, 2))
    branches = {
        "then_branch": then.finish_graph(*results),
        "else_branch": otherwise.finish_graph(
            *(otherwise.gather_to_shape(other, y.shape) for y in results)
        ),
    }
    condition = "flag" if g.draw_bool(0.85) else g.const(g.draw_bool(), bool)
    names = g.add_multi_output_op("If", len(results), condition, **branches)
    for name, result in zip(names, results, strict=True):
        g.register_value(name, result.shape)


def add_loop(g: Scope, x: Value) -> None:
    if g.depth == 2:
        return
    body, trip_count, scans = (
        Scope(g.context, g),
        g.choose(1, 2, 3),
        g.opset >= 9 and g.draw_bool(0.25),
    )
    if not scans:
        body.input(f"{body.prefix}trip", (), INT64)
        body.output(body.op("Identity", body.input(f"{body.prefix}on", (), BOOL)), (), BOOL)
    state = body.register_value(
        body.input(f"{body.prefix}state", x.shape, g.context.element_type), x.shape
    )
    if scans:
        body.add_same_shape_op(
            "Add", state, body.input(f"{body.prefix}item", x.shape[-1:], g.context.element_type)
        )
    last = body.add_random_steps(g.choose(1, 2, 3))
    next_state = body.gather_to_shape(last, x.shape)
    graph = body.finish_graph(
        body.add_same_shape_op("Tanh", next_state) if g.draw_bool() else next_state, last
    )
    if scans:
        items = g.add_weight(trip_count, x.shape[-1])
        final, stack = g.add_multi_output_op(
            "Scan", 2, x.name, items, body=graph, num_scan_inputs=1
        )
    else:
        final, stack = g.add_multi_output_op(
            "Loop", 2, g.ints(trip_count), g.const(True, bool), x.name, body=graph
        )
    results = [(final, x.shape), (stack, (trip_count, *last.shape))]
    for name, shape in results[:: g.choose(1, -1)]:
        g.register_value(name, shape)
