"""Exercises for "Choosing a fix"."""

from autograd_lab.exercises._author import (
    Budget,
    Case,
    Cheat,
    Implement,
    Optimise,
    Predict,
    Vary,
    code,
    edit,
    exercise,
)


@exercise("choosing-a-fix-1", "Where does the clone go?", "easy", minutes=5, varies=True)
def where_the_clone_goes(vary: Vary) -> Predict:
    def case(made: str, used: str = "h", written: str = "h") -> str:
        return f"h = {made}\nside = {used}.sin()\n{written}.mul_(2)\nreturn (h + side).sum()"

    cases = [
        Case(
            case("layer(x).clone()"), "raises", "`sin` saves the clone, and the clone is written."
        ),
        Case(case("layer(x)", "h.clone()"), "correct", "`sin` saves a copy, which nothing writes."),
        Case(case("layer(x)", "h.detach().clone()"), "wrong", "The copy is cut from the graph."),
        Case(
            case("layer(x).tanh()", "h.clone()"), "raises", "`sin` is safe, but `tanh` saved `h`."
        ),
        Case(case("layer(x.clone())"), "raises", "Nothing writes to `x`, so this guards nothing."),
        Case(case("layer(x)", "(h + 1)"), "correct", "The sum is already a new tensor."),
        Case(
            case("layer(x).tanh().clone()", "h.clone()"),
            "correct",
            "`tanh` and `sin` each keep a tensor that is not the one written.",
        ),
        Case(case("layer(x)", "h.clone()", "h.data"), "wrong", "Autograd misses the doubling."),
    ]
    return Predict(
        statement="Each function writes to `h` in place, and hopes that a copy has made that safe.",
        inputs={"layer": "nn.Linear(2, 2)", "x": "torch.randn(3, 2, requires_grad=True)"},
        cases=vary.shuffle("cases", cases)[:4],
        hints=["List the saved tensors. Is the tensor that `mul_` writes to among them?"],
        explanation="A clone helps only when it stands between the save and the write.",
    )


@exercise("choosing-a-fix-2", "Too many clones", "medium", minutes=10, varies=True)
def too_many_clones(vary: Vary) -> Optimise:
    squash = vary.pick("squash", "relu", ["tanh", "sigmoid"])
    column = vary.pick("column", 0, [0, 1, 2])

    def function(inner: str, last: str, blank: str = "") -> str:
        return code(
            """
            def cloned_tower(layer, x, depth):
                for _ in range(depth):
                    x = $inner
                $last
                return x
            """,
            inner=inner,
            last="\n".join(filter(None, [last, blank or f"x[:, {column}] = 0"])),
        )

    plain = f"layer(x).{squash}()"

    def inputs(rows: int, depth: int) -> str:
        return f"nn.Linear(4, 4), torch.randn({rows}, 4, requires_grad=True), {depth}"

    return Optimise(
        statement="""
            Someone cured the error in `cloned_tower` by cloning everything. The gradient is right,
            but it saves twice what it needs. Keep only what is necessary.
        """,
        starter=function(f"layer(x.clone()).clone().{squash}().clone()", "x = x.clone()"),
        solution=function(plain, "x = x.clone()"),
        reference=function(
            f"torch.{squash}(x @ layer.weight.T + layer.bias)",
            "",
            f"x = x * (torch.arange(4) != {column})",
        ),
        inputs=[inputs(5, 1), inputs(6, 2)],
        budget=Budget(13 * 100 * 4 * 8, "bytes", inputs(100, 10)),
        alternative=function(plain, "", f"x = x.index_fill(1, torch.tensor([{column}]), 0)"),
        cheats=[
            Cheat(function(plain, ""), "raises"),
            Cheat(function(f"{plain}.clone()", ""), "over budget"),
            Cheat(function(plain, "x = x.detach().clone()"), "missing gradient"),
        ],
        hints=[
            f"`{squash}` saves its output, and the next layer saves its input.",
            "There is one write. Which one saved tensor does it reach?",
        ],
        explanation="""
            With no clone between them, the activation and the next layer save the same tensor,
            which costs once. Only the last activation's output is written to, so one clone is
            enough.
        """,
    )


@exercise("choosing-a-fix-3", "No write, and no loop", "medium", minutes=10, varies=True)
def no_write_no_loop(vary: Vary) -> Optimise:
    filler = vary.pick("filler", 0, [-1, 0.5, 1, 2, -2])
    starter = code(
        """
        def padded_chances(logits, lengths):
            chances = logits.sigmoid()
            for row, length in enumerate(lengths):
                chances = chances.clone()
                chances[row, length:] = $filler
            return chances
        """,
        filler=filler,
    )
    solution = code(
        """
        def padded_chances(logits, lengths):
            places = torch.arange(logits.shape[1], device=logits.device)
            padding = places >= lengths[:, None]
            return logits.sigmoid().masked_fill(padding, $filler)
        """,
        filler=filler,
    )
    ending = f"return logits.sigmoid().masked_fill(padding, {filler})"

    def inputs(rows: int) -> str:
        return f"torch.randn({rows}, 5, requires_grad=True), torch.arange({rows}) * 2 % 6"

    return Optimise(
        statement="""
            `padded_chances` overwrites the end of each row, from its length on. It is right, but it
            copies the whole batch once for every row. Do the same in a fixed number of operations.
        """,
        starter=starter,
        solution=solution,
        reference=code(
            """
            def padded_chances(logits, lengths):
                rows = [
                    nn.functional.pad(row[:n].sigmoid(), (0, len(row) - n), value=$filler)
                    for row, n in zip(logits, lengths.tolist())
                ]
                return torch.stack(rows)
            """,
            filler=filler,
        ),
        inputs=[
            inputs(3),
            inputs(6),
            "torch.randn(5, 7, requires_grad=True), torch.randint(8, (5,))",
        ],
        budget=Budget(20, "operations", inputs(64)),
        alternative=edit(
            solution, ending, f"return torch.where(padding, {filler}, logits.sigmoid())"
        ),
        cheats=[
            Cheat(edit(solution, "masked_fill", "masked_fill_"), "raises"),
            Cheat(
                edit(
                    edit(starter, "        chances = chances.clone()\n", ""),
                    "sigmoid()",
                    "sigmoid().clone()",
                ),
                "over budget",
            ),
            Cheat(edit(solution, "sigmoid()", "sigmoid().data"), "missing gradient"),
        ],
        hints=["Compare each column's number with each row's length, to get one boolean mask."],
        explanation="""
            One mask describes all the writes, and `masked_fill` applies it out of place. The fix
            that removes the write is here also the one that removes the loop.
        """,
    )


@exercise("choosing-a-fix-4", "Be your own judge", "medium", minutes=10)
def own_judge(vary: Vary) -> Implement:
    solution = code(
        """
        def measured_slopes(fn, x):
            slopes = torch.zeros_like(x)
            for i in range(len(x)):
                nudge = torch.zeros_like(x)
                nudge[i] = 1e-5
                slopes[i] = (fn(x + nudge) - fn(x - nudge)) / 2e-5
            return slopes
        """
    )
    return Implement(
        statement="""
            Write the heart of `verdict`. `measured_slopes(fn, x)` gives the gradient of the scalar
            `fn(x)` for a vector `x`, without autograd. Nudge each element up by `1e-5` and down by
            `1e-5`, and divide the change in `fn` by the distance between the two. Leave `x` as it
            was, even though `fn` may write to its argument.
        """,
        starter="""
            def measured_slopes(fn, x):
                raise NotImplementedError
        """,
        solution=solution,
        reference="""
            def measured_slopes(fn, x):
                steps = 1e-5 * torch.eye(len(x))
                ends = [[float(fn(row.clone())) for row in x + s * steps] for s in (1, -1)]
                return (torch.tensor(ends[0]) - torch.tensor(ends[1])) * 5e4
        """,
        inputs=[
            "lambda v: (v * v.detach()).sum(), torch.randn(3)",
            "lambda v: v.sin().prod(), torch.randn(4)",
            "lambda v: v.exp_().sum(), torch.randn(2)",
        ],
        alternative="""
            def measured_slopes(fn, x):
                nudges = torch.diag(torch.full_like(x, 1e-5))
                return torch.stack([fn(x + n) - fn(x - n) for n in nudges]) / 2e-5
        """,
        cheats=[
            Cheat("def measured_slopes(fn, x): return torch.func.grad(fn)(x)", "wrong value"),
            Cheat(edit(solution, "fn(x - nudge)) / 2e-5", "fn(x + 0)) / 1e-5"), "wrong value"),
        ],
        hints=["`x + nudge` is a new tensor, so `fn` can do what it likes with it."],
        explanation="""
            This measures what the function does, not what its graph says, so it catches a
            `.detach()` that autograd cannot. Nudging both ways cancels the curvature, which makes
            it far more exact than a nudge one way.
        """,
    )
