import copy
import functools
import io
import pickle
import random
import subprocess
import sys

import pytest
import torch
from torch.func import functional_call
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import autograd_lab
from autograd_lab.fixed import TreeLSTM, TreePlan, batch_tree_input, calculate_evaluation_orders

DIAMOND = [(0, 1), (0, 2), (1, 3), (2, 3), (0, 3), (2, 4), (2, 4)]


def recursive(model, x, edges):
    """Equations 2 to 8 of the paper, one node at a time."""
    w_i, w_o, w_u = model.W_iou.weight.chunk(3)
    b_i, b_o, b_u = model.W_iou.bias.chunk(3)
    u_i, u_o, u_u = model.U_iou.weight.chunk(3)

    @functools.cache
    def state(node):
        below = [state(child) for parent, child in edges if parent == node]
        total = sum((h for h, _ in below), x.new_zeros(model.out_features))
        i = torch.sigmoid(w_i @ x[node] + u_i @ total + b_i)
        o = torch.sigmoid(w_o @ x[node] + u_o @ total + b_o)
        c = i * torch.tanh(w_u @ x[node] + u_u @ total + b_u)
        for child_h, child_c in below:
            f = model.W_f.weight @ x[node] + model.U_f.weight @ child_h + model.W_f.bias
            c = c + torch.sigmoid(f) * child_c
        return o * torch.tanh(c), c

    return tuple(map(torch.stack, zip(*map(state, range(len(x))), strict=True)))


def random_graph(kind, size, rng):
    pairs = {
        "chain": lambda: [(n - 1, n) for n in range(1, size)],
        "star": lambda: [(0, n) for n in range(1, size)],
        "tree": lambda: [(rng.randrange(n), n) for n in range(1, size)],
        "forest": lambda: [(rng.randrange(n), n) for n in range(1, size) if rng.random() < 0.6],
        "dag": lambda: [(rng.randrange(n), n) for n in range(1, size) for _ in range(3)],
    }[kind]()
    names = rng.sample(range(size), size)
    return [(names[parent], names[child]) for parent, child in rng.sample(pairs, len(pairs))]


def with_gradients(outputs, model, x):
    """The outputs, and the gradients of a loss that weighs every element differently."""
    both = torch.cat(outputs)
    weights = torch.arange(both.numel(), device=both.device).view_as(both).double().cos()
    wrt = [x, *model.parameters()]
    return *outputs, *torch.autograd.grad((both * weights).sum(), wrt, materialize_grads=True)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture
def model(device):
    return TreeLSTM(3, 2, device=device, dtype=torch.float64)


@pytest.fixture
def x(device):
    return torch.randn(5, 3, device=device, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("kind", ["chain", "star", "tree", "forest", "dag"])
@pytest.mark.parametrize("seed", range(6))
def test_matches_the_recursive_definition(kind, seed, device):
    rng = random.Random(seed)
    size = rng.randint(2, 30) if seed else 1
    edges = random_graph(kind, size, rng)
    model = TreeLSTM(rng.randint(1, 5), rng.randint(1, 5)).to(device).double()
    x = torch.randn(size, model.in_features, device=device).double().requires_grad_()
    node_order, edge_order = calculate_evaluation_orders(edges, size)
    tensors = [torch.tensor(values, device=device) for values in (node_order, edges, edge_order)]

    expected = with_gradients(recursive(model, x, edges), model, x)
    for outputs in (
        model(x, *tensors),
        model(x, node_order, edges, edge_order),
        model(x, adjacency_list=edges),
        model(x, plan=TreePlan(edges, size)),
    ):
        assert_same(with_gradients(outputs, model, x), expected)


def test_any_order_with_children_first_gives_the_same_states(model, x):
    late_leaf_and_gaps = [10**12, 7, 40, -3, 20]
    assert_same(model(x, late_leaf_and_gaps, DIAMOND), recursive(model, x, DIAMOND))


def test_a_chain_is_pytorchs_lstm(model, x, device):
    lstm = torch.nn.LSTM(3, 2, device=device, dtype=torch.float64)

    def gates(iou, f):
        i, o, u = iou.chunk(3)
        return torch.cat([i, f, u, o])

    lstm.load_state_dict(
        {
            "weight_ih_l0": gates(model.W_iou.weight, model.W_f.weight),
            "weight_hh_l0": gates(model.U_iou.weight, model.U_f.weight),
            "bias_ih_l0": gates(model.W_iou.bias, model.W_f.bias),
            "bias_hh_l0": torch.zeros(8),
        }
    )
    h, _ = model(x, adjacency_list=[(n + 1, n) for n in range(4)])
    assert_same(h, lstm(x)[0])


def test_first_and_second_derivatives(model, x):
    plan = TreePlan(DIAMOND, 5)
    names, weights = zip(*model.named_parameters(), strict=True)

    def run(x, *weights):
        return functional_call(model, dict(zip(names, weights, strict=True)), x, {"plan": plan})

    assert torch.autograd.gradcheck(run, (x, *weights), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(run, (x, *weights), nondet_tol=1e-12)


def test_the_tracer_finds_nothing(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    plan = TreePlan(DIAMOND, 5)
    with autograd_lab.trace() as t:
        for _ in range(2):
            (model(x, plan=plan)[0] * model(x, adjacency_list=DIAMOND)[1]).sum().backward()
            optimizer.step()
    assert not t.findings


@pytest.mark.parametrize("planned", [True, False])
def test_vmap_and_grad(model, x, device, planned):
    edges = torch.tensor(DIAMOND, device=device)
    graph = {"plan": TreePlan(edges, 5)} if planned else {"adjacency_list": edges}
    batch = torch.stack([x, -x]).detach()
    actual = torch.vmap(torch.func.grad(lambda x: model(x, **graph)[0].sum()))(batch)
    batch.requires_grad_()
    sum(recursive(model, one, DIAMOND)[0].sum() for one in batch).backward()
    assert_same(actual, batch.grad)


def test_nothing_is_made_on_the_default_device(model, x):
    expected = with_gradients(recursive(model, x, DIAMOND), model, x)
    with torch.device("meta"):
        batch = batch_tree_input([{"features": x, "adjacency_list": DIAMOND}])
        del batch["tree_sizes"]
        assert_same(with_gradients(model(**batch), model, x), expected)
        assert_same(with_gradients(model(x, plan=TreePlan(DIAMOND, 5)), model, x), expected)


def test_a_planned_pass_never_reads_a_value():
    # Meta tensors have none, so anything that would wait for a GPU raises here.
    model = TreeLSTM(3, 2, device="meta")
    plan = TreePlan(DIAMOND, 5)
    h, _ = model(torch.empty(5, 3, device="meta"), plan=plan)
    h.sum().backward()
    assert model.U_f.weight.grad.shape == (2, 2)
    assert (plan.device.type, plan.to("meta").device.type) == ("cpu", "meta")


def test_state_dict_is_that_of_the_original(model, x):
    assert [(name, tuple(value.shape)) for name, value in model.state_dict().items()] == [
        ("W_iou.weight", (6, 3)),
        ("W_iou.bias", (6,)),
        ("U_iou.weight", (6, 2)),
        ("W_f.weight", (2, 3)),
        ("W_f.bias", (2,)),
        ("U_f.weight", (2, 2)),
    ]
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    loaded = TreeLSTM(in_features=3, out_features=2).to(x)
    loaded.load_state_dict(torch.load(file))
    for twin in loaded, copy.deepcopy(model):
        assert_same(twin(x, adjacency_list=DIAMOND), model(x, adjacency_list=DIAMOND))


def test_a_plan_survives_copying_and_changes_to_its_edges(model, x, device):
    edges = torch.tensor(DIAMOND, device=device)
    plan = TreePlan(edges, 5)
    edges.zero_()
    assert plan.device == edges.device
    assert repr(plan) == "TreePlan(nodes=5, edges=7, levels=3)"
    for twin in plan, plan, copy.deepcopy(plan), pickle.loads(pickle.dumps(plan)):
        assert_same(model(x, plan=twin), recursive(model, x, DIAMOND))


def test_a_plan_made_for_inference_can_train(model, x, device):
    with torch.inference_mode():
        plan = TreePlan(DIAMOND, 5, device=device)
    expected = with_gradients(recursive(model, x, DIAMOND), model, x)
    assert_same(with_gradients(model(x, plan=plan), model, x), expected)


def test_the_caller_may_write_to_the_outputs(model, x):
    expected = with_gradients([2 * state for state in recursive(model, x, DIAMOND)], model, x)
    doubled = [state.mul_(2) for state in model(x, adjacency_list=DIAMOND)]
    assert_same(with_gradients(doubled, model, x), expected)


@pytest.mark.parametrize(
    ("dtype", "autocast", "tolerance"),
    [(torch.float32, False, 1e-5), (torch.bfloat16, False, 0.1), (torch.float32, True, 0.1)],
)
def test_lower_precision(model, x, device, dtype, autocast, tolerance):
    expected = with_gradients(recursive(model, x, DIAMOND), model, x)
    model.to(dtype)
    x = x.to(torch.bfloat16 if autocast else dtype)
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        outputs = model(x, adjacency_list=DIAMOND)
    assert [state.dtype for state in outputs] == [dtype, dtype]
    for actual, exact in zip(with_gradients(outputs, model, x), expected, strict=True):
        assert (actual - exact).norm() < tolerance * exact.norm()


def test_bfloat16_counts_every_one_of_many_children(model, x):
    star, x = [(0, n) for n in range(1, 3001)], x[:1].expand(3001, 3)
    exact = model(x, adjacency_list=star)[1][0]
    rough = model.bfloat16()(x.bfloat16(), adjacency_list=star)[1][0]
    assert (rough - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("size", [0, 1, 3])
def test_without_edges_every_parameter_gets_a_gradient(model, x, size):
    h, c = model(x[:size], adjacency_list=[])
    assert h.shape == c.shape == (size, 2)
    h.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())
    assert not model.U_iou.weight.grad.any()


def test_a_batch_of_no_trees(model):
    batch = batch_tree_input([])
    assert batch.pop("tree_sizes") == []
    assert [(state.shape, state.dtype) for state in model(**batch)] == [((0, 2), torch.float64)] * 2


class CountElements(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.total += sum(t.numel() for t in tree_leaves(result) if isinstance(t, torch.Tensor))
        return result


def test_work_is_linear_in_depth():
    def elements(depth):
        # The root also reads every level, the worst case for sending states up.
        edges = [(n, n + 1) for n in range(depth - 1)] + [(0, n) for n in range(1, depth)]
        with CountElements() as count:
            TreeLSTM(2, 2)(torch.randn(depth, 2), adjacency_list=edges)[0].sum().backward()
        return count.total

    assert elements(120) < 4.2 * elements(30)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"features": [[0.0] * 3] * 3}, TypeError, "features must be a tensor"),
        ({"features": torch.zeros(3, 4)}, ValueError, r"features must have shape \[N, 3\]"),
        ({"features": torch.zeros(1, 3, 3)}, ValueError, r"features .* not \[1, 3, 3\]"),
        ({"features": torch.zeros(3, 3).double()}, TypeError, "features is torch.float64"),
        ({"features": torch.zeros(3, 3, device="meta")}, ValueError, "features is on meta"),
        ({"adjacency_list": None}, TypeError, "adjacency_list or as plan"),
        ({"adjacency_list": [(0, 1), (0, 3)]}, ValueError, "adjacency_list names node 3"),
        ({"adjacency_list": [(0, 1), (1, 0)]}, ValueError, "adjacency_list has a cycle"),
        ({"adjacency_list": [(1, 0), (2, 0)]}, ValueError, r"is \(parent, child\)"),
        ({"node_order": [1, 0]}, ValueError, r"node_order must have shape \[3\]"),
        ({"node_order": [1, 1, 0]}, ValueError, "node_order .* child 1 is at step 1"),
        ({"node_order": [1.0, 0.0, 0.0]}, TypeError, "node_order must hold integers"),
        ({"node_order": None}, TypeError, "edge_order was given without node_order"),
        ({"node_order": TreePlan([], 3)}, TypeError, "plan=plan"),
        ({"edge_order": [1]}, ValueError, r"edge_order must have shape \[2\]"),
        ({"edge_order": [1, 0]}, ValueError, "edge_order .* entry 1 is 0, not 1"),
        ({"plan": TreePlan([], 3)}, TypeError, "plan replaces"),
        ({"plan": [(0, 1)]}, TypeError, "plan must be a TreePlan"),
    ],
)
def test_bad_input_is_named(change, error, message):
    good = {
        "features": torch.zeros(3, 3),
        "node_order": [1, 0, 0],
        "adjacency_list": [(0, 1), (0, 2)],
        "edge_order": [1, 1],
    }
    with pytest.raises(error, match=message):
        TreeLSTM(3, 2)(**good | change)


def test_a_plan_for_another_graph_is_refused(model, x):
    with pytest.raises(ValueError, match="plan is for 4 nodes, but features has 5 rows"):
        model(x, plan=TreePlan([], 4))


@pytest.mark.slow
def test_a_chain_of_100_000_nodes():
    size = 100_000
    model = TreeLSTM(1, 1, dtype=torch.float64)
    x = torch.randn(size, 1, dtype=torch.float64, requires_grad=True)
    h, _ = model(x, adjacency_list=[(n + 1, n) for n in range(size - 1)])
    h[-1].sum().backward()

    # The forget gate has long erased whatever lies more than 200 nodes down.
    top = x[-200:].detach().requires_grad_()
    expected = recursive(model, top, [(n + 1, n) for n in range(199)])[0][-1]
    expected.sum().backward()
    assert_same((h[-1], x.grad[-200:]), (expected, top.grad))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planned", "backend"), [(True, "aot_eager"), (False, "aot_eager"), (True, "inductor")]
)
def test_compiles(model, x, device, planned, backend):
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=planned)
    # A second graph shows that a new plan is noticed. Inductor would spend too long on it.
    for edges in [[(4, 0), (4, 1), (2, 4)], DIAMOND][: 1 if backend == "inductor" else 2]:
        graph = (
            {"plan": TreePlan(edges, 5, device=device)} if planned else {"adjacency_list": edges}
        )
        expected = with_gradients(recursive(model, x, edges), model, x)
        assert_same(with_gradients(compiled(x, **graph), model, x), expected)


def train_on_one_rank(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = TreeLSTM(3, 2, dtype=torch.float64)
    alone = copy.deepcopy(model)
    shared = torch.nn.parallel.DistributedDataParallel(model)
    x = torch.randn(2, 5, 3, dtype=torch.float64)
    graphs = [DIAMOND, []]  # one rank has no edges, and so no use for three of the layers
    for _ in range(2):
        shared(x[rank], adjacency_list=graphs[rank])[0].sum().backward()
        for features, edges in zip(x, graphs, strict=True):
            (recursive(alone, features, edges)[0].sum() / 2).backward()
    assert_same([w.grad for w in model.parameters()], [w.grad for w in alone.parameters()])
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_get_the_gradient_of_one(tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # A fresh interpreter runs this file, since a fork of one that has run backward is unsafe.
    command = [sys.executable, __file__, str(tmp_path / "store")]
    subprocess.run(command, check=True, timeout=300)


if __name__ == "__main__":
    torch.multiprocessing.spawn(train_on_one_rank, args=(sys.argv[1],), nprocs=2)
