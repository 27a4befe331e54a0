"""Plant a fault in a random program, and check each "proved" by a method of this file's own."""

import random

import pytest
import torch

SAVING = ["{}.tanh()", "{}.sigmoid()", "{}.softmax(1)", "{} * {}", "layer({})", "{}.sin()"]
OTHER = ["{} + {}", "{}.t()", "{}.view(4, 4)", "{}.float()", "2 * {}"]
WRITES = [
    "{0} += {1}.cos()",
    "{0} *= 0.5 + 0.25",
    "{0}.clamp_(max=0.3)",
    "{0}.clamp_(max=1e9)",
    "{0}[{0} < 0.2] = 0",
    "{0}[1] = {1}[2] * 2",
    "{0}[:, :2] -= 1",
    "row = {0}[0]\nrow *= 3",
    "nn.functional.dropout({0}, 0.5, inplace=True)",
    "halve({0})",
    "extra = halve({0})",
    "kept = [{0}]\n{0} += 1\nextra = kept[0]",
    "with torch.no_grad():\n    layer.weight.mul_(0.9)",
]
START = """
def halve(x):
    x /= 2
    return x

torch.manual_seed(1)
layer, source, results = nn.Linear(4, 4), nn.Linear(4, 4), []
for _ in range(2):
    v0 = source(torch.randn(4, 4)).exp()
    extra = v0 * 0
"""


def random_program(seed):
    chance, lines, names = random.Random(seed), [], ["v0"]
    length = chance.randint(3, 6)
    faults = {chance.randrange(1, length) for _ in range(chance.randint(1, 2))}
    for n in range(length):
        form = chance.choice(SAVING * 2 + OTHER)
        lines.append(f"v{n + 1} = " + form.format(*chance.choices(names, k=2)))
        if n in faults:
            lines += chance.choice(WRITES).format(*chance.choices(names, k=2)).split("\n")
        names.append(f"v{n + 1}")
    used = " + ".join(["extra", names[-1], *chance.sample(names[:-1], 2)])
    lines += [f"loss = ({used}).sin().sum()", "loss.backward()", "results.append(loss.item())"]
    return START + "".join(f"    {line}\n" for line in lines)


def computed(source):
    names = {"torch": torch, "nn": torch.nn}
    exec(source, names)
    weights = [*names["layer"].parameters(), *names["source"].parameters()]
    grads = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
    return names["results"], grads, weights, torch.get_rng_state()


def check(project, seeds):
    faulty = proved = 0
    for seed in seeds:
        source = random_program(seed)
        options = project.fix(source)
        faulty += bool(project.outcome.run.findings)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            wanted = computed(source)
        for option in options:
            (edited,) = option.files.values()
            got = computed(edited)  # proved or not, it must run
            if option.proved:
                proved += 1
                torch.testing.assert_close(got, wanted, msg=f"seed {seed}:\n{edited.decode()}")
    assert faulty >= len(seeds) / 2
    assert proved >= 0.9 * faulty


def test_every_proof_holds(project):
    check(project, range(12))


@pytest.mark.slow
def test_every_proof_holds_for_many_seeds(project):
    check(project, range(12, 150))
