"""The layers, losses and steps of GNNs, against the formulas of docs/reference/gnn.md, one node at a time."""

import numpy as np
import pytest
from support import DATA

import pglite
from pglite._core.kernels import gnn
from pglite.backends.backend import Backend
from pglite.methods.choice import options_from
from pglite.training.gnn.blocks import BlockSampler
from pglite.training.gnn.inputs import BatchInputs, InputRows
from pglite.training.gnn.losses import Losses
from pglite.training.gnn.network import layers_for
from pglite.training.gnn.recipe import gnn_recipe_of
from pglite.training.gnn.relations import choose_relations, relation_lists
from pglite.training.table_group import TableGroup

torch = pytest.importorskip("torch")
functional = torch.nn.functional

DIM = 12


def random_rows(n_rows, seed=0, dim=DIM):
    return np.random.default_rng(seed).normal(0, 0.4, (n_rows, dim)).astype(np.float32)


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.detach().numpy(), rtol=2e-3, atol=2e-4)


def sampler_for(**given):
    graph = pglite.load_graph(DATA / "config.yaml")._graph
    options = options_from({"dim": DIM, "gnn_alpha": 0.3, **given})
    recipe = gnn_recipe_of(options, choose_relations(graph, options, [], print))
    degrees = graph.walkable.degrees()
    return recipe, BlockSampler(recipe, relation_lists(graph, recipe.relations), degrees), degrees


def one_message(recipe, weights, relation, own, others, own_norm, norms):
    """F for one node and one relation."""

    def affine(name, rows):
        bias = weights[f"{name}/bias"]
        return rows @ weights[f"{name}/weight"].view(len(bias), -1).T + bias

    def output(*parts):
        return torch.tanh(affine(f"{relation}/output", torch.cat(parts)))

    m = max(len(others), 1) ** -0.5 if recipe.degree_norm else 1
    total = m * (norms * others).sum(0)
    mean = others.sum(0) / max(len(others), 1)
    match recipe.layer:
        case "lightgcn":
            return total
        case "sage_bow":
            return functional.normalize(own + mean, dim=0)
        case "sage_mean":
            return functional.normalize(output(own, mean), dim=0)
        case "sage_max":
            return functional.normalize(output(own, others.amax(0) if len(others) else 0 * own), dim=0)
        case "gin":
            return own + output(own + total)
        case "gat":
            a, b = weights[f"{relation}/attention"].view(2, -1)
            y = affine(f"{relation}/message", norms * others)
            p = functional.leaky_relu(y @ a + affine(f"{relation}/message", own_norm * own) @ b, 0.2).softmax(0)
            return output(own, m * torch.tanh(p @ y))
    query = (own_norm * own + affine("query", own_norm * own)).view(4, DIM // 4)
    keys = (norms * others + affine("key", norms * others)).view(-1, 4, DIM // 4)
    values = (others + affine("value", others)).view(-1, 4, DIM // 4)
    p = (keys * query).sum(2).softmax(0)
    if recipe.degree_norm:
        s = weights[f"{relation}/gate"].sigmoid()
        p = s * p + (1 - s) * norms * m
    return (p[:, :, None] * values).sum(0).flatten()


def reference_outputs(recipe, weights, inputs, blocks, degrees):
    norms = torch.tensor(np.maximum(degrees, 1) ** (-0.5 if recipe.degree_norm else 0.0))[:, None]
    hidden = inputs
    for layer, block in enumerate(blocks):
        own_weights = {name.partition("/")[2]: w for name, w in weights.items() if name.startswith(f"layer-{layer}/")}
        outputs = []
        for node in range(block.n_targets):
            messages = []
            for number, edges in enumerate(block.relations):
                drawn = block.sources[edges][block.targets[edges] == node].tolist()
                ends = (hidden[node], hidden[drawn], norms[node], norms[drawn])
                messages.append(one_message(recipe, own_weights, f"relation-{number}", *ends))
            outputs.append(recipe.alpha * inputs[node] + (1 - recipe.alpha) * sum(messages))
        hidden = torch.stack(outputs)
    return hidden


def check_layers(**given):
    recipe, sampler, degrees = sampler_for(fanouts="3,2", **given)
    nodes, blocks = sampler.for_training(np.array([3, 150, 290, 17], np.int32), seed=1)
    shapes = {name: len(values) for name, values in layers_for(recipe, DIM, {}).weights().items()}
    stored = {name: random_rows(1, seed, size)[0] for seed, (name, size) in enumerate(shapes.items())}
    layers = layers_for(recipe, DIM, stored, lr=0.01)
    inputs = random_rows(len(nodes))
    outputs, backward = layers.forward(inputs, blocks)
    grads = random_rows(4, seed=1)
    input_grads = np.zeros_like(inputs)
    backward(grads, input_grads)

    weights = {name: leaf(values) for name, values in stored.items()}
    reference_inputs = leaf(inputs)
    expected = reference_outputs(recipe, weights, reference_inputs, blocks, degrees[nodes])
    expected.backward(torch.tensor(grads))
    assert_close(outputs, expected)
    assert_close(input_grads, reference_inputs.grad)
    for name, weight in weights.items():
        assert_close(layers.weights()[f"{name}/exp_avg"], 0.1 * weight.grad)


@pytest.mark.parametrize(("layer", "degree_norm"), [("lightgcn", False), ("lightgcn", True), ("sage_bow", False)])
def test_native_layers_have_the_reference_s_outputs_and_gradients(kernel, layer, degree_norm):
    check_layers(gnn=layer, degree_norm=degree_norm)


@pytest.mark.parametrize(
    ("layer", "degree_norm"),
    [
        ("sage_mean", False),
        ("sage_max", False),
        *((layer, norm) for layer in ("gin", "gat", "transformer") for norm in (False, True)),
    ],
)
def test_torch_layers_have_the_reference_s_outputs_and_gradients(layer, degree_norm):
    activation = {} if layer == "transformer" else {"gnn_activation": "tanh"}
    check_layers(gnn=layer, degree_norm=degree_norm, **activation)


@pytest.mark.parametrize("degree_norm", [False, True])
def test_export_gives_what_training_gives_on_average(degree_norm):
    recipe, sampler, degrees = sampler_for(gnn="lightgcn", fanouts="2", degree_norm=degree_norm)
    layers = layers_for(recipe, DIM, {})
    inputs = random_rows(len(degrees))
    nodes = np.array([3, 150, 290], np.int32)
    samples = (sampler.for_training(nodes, seed) for seed in range(1500))
    mean = np.mean([layers.forward(inputs[reached], blocks)[0] for reached, blocks in samples], axis=0)
    reached, block = sampler.for_export(nodes, 0)
    np.testing.assert_allclose(layers.apply(0, inputs[nodes], inputs[reached], block), mean, atol=0.05)


def reference_loss(kind, scores):
    if kind == "nce":
        return ((scores / 0.2).logsumexp(1) - scores[:, 0] / 0.2).sum()
    if kind == "hinge":
        return (scores[:, 1:] - scores[:, :1] + 0.5).clamp(min=0).sum()
    return functional.softplus(-scores[:, 0]).sum() + functional.softplus(scores[:, 1:]).sum()


@pytest.fixture
def contrasts(monkeypatch):
    """The anchors, candidates and choices of each call of the kernel."""
    calls = []
    contrast = gnn.contrast

    def record(anchors, rows, anchor_grads, candidates, choices, *others, **options):
        calls.append((rows.tolist(), candidates.copy(), choices.astype(int)))
        return contrast(anchors, rows, anchor_grads, candidates, choices, *others, **options)

    monkeypatch.setattr(gnn, "contrast", record)
    return calls


def losses_for(**given):
    return Losses(options_from({"gnn": "lightgcn", "negatives": 3, **given}), np.random.default_rng(0))


@pytest.mark.parametrize("kind", ["nce", "hinge", "sigmoid"])
def test_the_loss_of_pairs(kernel, contrasts, kind):
    vectors = random_rows(10, dim=37)
    grads = np.zeros_like(vectors)
    centers = np.int32([0, 1, 1, 9, 4, 2])
    contexts = np.int32([1, 2, 3, 7, 8, 8])
    losses = losses_for(loss=kind, **({"margin": 0.5} if kind == "hinge" else {}))
    loss = losses.pairs(vectors, grads, centers, contexts, np.int16([0, 0, 0, 2, 2, 2]))

    ((_, _, choices),) = contrasts
    assert choices[:, 0].tolist() == contexts.tolist()
    assert (set(choices[:3].flat), set(choices[3:].flat)) == ({1, 2, 3}, {7, 8})
    rows = leaf(vectors)
    expected = reference_loss(kind, (rows[centers.tolist(), None] * rows[choices]).sum(2))
    expected.backward()
    assert_close(loss, expected)
    assert_close(grads, rows.grad)


def test_simgcl(kernel, contrasts):
    vectors = random_rows(6, dim=500) / 10
    grads = np.zeros_like(vectors)
    centers, contexts = [0, 1, 1, 5], [1, 2, 3, 0]
    loss = losses_for().simgcl(vectors, grads, np.int32(centers), np.int32(contexts))

    ((_, views, choices),) = contrasts
    assert (choices.shape, choices[:, :2].T.tolist()) == ((4, 8), [[0, 1, 2, 3], [4, 5, 6, 7]])
    noise = views - vectors[centers * 2]
    sizes = noise * np.sign(vectors[centers + contexts])
    np.testing.assert_allclose(np.quantile(sizes, [0, 0.25, 0.5, 1]), [0, 0.125, 0.25, 0.5], atol=0.015)
    assert np.abs(np.corrcoef(sizes) - np.eye(8)).max() < 0.2
    rows = leaf(vectors)
    expected = reference_loss("nce", (rows[centers, None] * (rows[centers * 2] + torch.tensor(noise))[choices]).sum(2))
    expected.backward()
    assert_close(loss, expected)
    assert_close(grads, rows.grad)


def test_hcl(kernel, contrasts):
    _, sampler, _ = sampler_for(gnn="lightgcn", fanouts="3,2")
    nodes, blocks = sampler.for_training(np.int32([3, 150, 290]), seed=1)
    inputs = random_rows(len(nodes))
    grads = np.zeros_like(inputs)
    loss = losses_for().hcl(inputs, grads, blocks)

    rows = leaf(inputs)
    expected = 0
    for block, (anchors, _, choices) in zip(blocks, contrasts, strict=True):
        assert (anchors, choices[:, 0].tolist()) == (block.sources.tolist(), block.targets.tolist())
        expected = expected + reference_loss("nce", (rows[anchors, None] * rows[choices]).sum(2)) / 2
    expected.backward()
    assert_close(loss, expected)
    assert_close(grads, rows.grad)


@pytest.mark.parametrize("id_dropout", [0, 1])
def test_a_step_reaches_the_rows_of_ids_and_slots_through_softsign(write, id_dropout):
    graph = pglite.load_graph([(1, 2), (2, 3)], nodes=write("n\t1\ta:7\nn\t2\ta:7\nn\t3\n", "nodes.tsv"))._graph
    rates = {"optimizer": "sgd", "slot_optimizer": "sgd", "lr": 0.5, "slot_lr": 0.25, "id_dropout": id_dropout}
    options = options_from({"gnn": "lightgcn", "dim": 5, "softsign": True, **rates})
    tables = TableGroup(options, 1, Backend(options).make_table)
    tables.admit(graph, graph.slots)
    slots = tables.add_rows(graph)
    nodes = np.int32([0, 1, 2])
    ids, value = leaf(tables.get("center", nodes)), leaf(tables.get("slot", nodes[:1]))
    inputs = BatchInputs(InputRows(tables, slots), nodes, options, np.random.default_rng(0))
    grads = random_rows(3, dim=5)
    inputs.step(grads.copy(), decay=0.5)

    has_slot = torch.tensor([[1], [1], [0]])
    expected = functional.softsign(ids * (1 - id_dropout * has_slot) + value * has_slot)
    expected.backward(torch.tensor(grads))
    assert_close(inputs.values, expected)
    assert_close(tables.get("center", nodes), ids - 0.25 * ids.grad)
    assert_close(tables.get("slot", nodes[:1]), value - 0.125 * value.grad / 2)
