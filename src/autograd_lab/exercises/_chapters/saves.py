"""Exercises for "What backward saves"."""

from autograd_lab.exercises._author import (
    Budget,
    Case,
    Cheat,
    Implement,
    Locate,
    Optimise,
    Predict,
    Vary,
    code,
    exercise,
)


@exercise("saves-1", "Input, output or nothing?", "easy", minutes=5, varies=True)
def input_output_or_nothing(vary: Vary) -> Predict:
    def case(operation: str, written: str) -> str:
        return f"before = x + 1\nafter = {operation}\n{written} *= 2\nreturn after.sum()"

    cases = [
        Case(case("before.exp()", "before"), "correct", "`exp` saves its output, not its input."),
        Case(
            case("before.tanh()", "after"), "raises", "The slope of `tanh` comes from its output."
        ),
        Case(case("before.log()", "before"), "raises", "The slope of `log` is one over its input."),
        Case(case("before.sin()", "after"), "correct", "`sin` saves its input, not its output."),
        Case(
            case("before.sqrt()", "after"), "raises", "The slope of `sqrt` comes from its output."
        ),
        Case(case("3 * before", "before"), "correct", "The slope is 3 whatever the input was."),
        Case(case("before * x", "before"), "raises", "The gradient of `x` needs `before`."),
        Case(case("before - x", "after"), "correct", "A difference saves no tensor."),
        Case(case("before.relu()", "after"), "raises", "`relu` reads its slope off its output."),
        Case(case("before.sigmoid()", "before"), "correct", "`sigmoid` saves only its output."),
    ]
    return Predict(
        statement="Each function runs one operation, then overwrites its input or its output.",
        inputs={"x": "torch.rand(4, requires_grad=True)"},
        cases=vary.shuffle("cases", cases)[:4],
        hints=["Write down the operation's slope. Is it easier from the input or from the output?"],
        explanation="An operation saves what its slope is computed from, and nothing else.",
    )


@exercise("saves-2", "Who needs a gradient?", "medium", minutes=6, varies=True)
def who_needs_a_gradient(vary: Vary) -> Locate:
    product = vary.pick("product", "*", ["@"])
    reads = [f"a = left {product} weights", f"b = right {product} fixed", "c = middle + weights"]
    reads[0] += "  # SAVE"
    writes = ["left += 1  # WRITE", "right += 1", "middle += 1"]
    return Locate(
        statement="""
            Three tensors with a history are used, and then all three are overwritten. Backward
            raises over just one of them.
        """,
        program=code(
            """
            weights = torch.randn(3, 3, requires_grad=True)
            fixed = torch.randn(3, 3)
            left, middle, right = weights + 1, weights + 2, weights + 3
            $reads
            $writes
            (a + b + c).sum().backward()
            """,
            reads="\n".join(vary.shuffle("reads", reads)),
            writes="\n".join(vary.shuffle("writes", writes)),
        ),
        hints=["A product saves each side only for the gradient of the other side."],
        explanation="""
            `left` is saved because `weights` needs a gradient. `right` would be saved for the
            gradient of `fixed`, but `fixed` needs none. A sum saves neither side.
        """,
    )


@exercise("saves-3", "Choose what to save", "hard", minutes=15)
def choose_what_to_save(vary: Vary) -> Implement:
    def function(saved: str, slope: str) -> str:
        return code(
            """
            class LeanSoftplus(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    y = x.exp().log1p()
                    ctx.save_for_backward($saved)
                    return y

                @staticmethod
                def backward(ctx, grad):
                    (saved,) = ctx.saved_tensors
                    return grad * $slope
            """,
            saved=saved,
            slope=slope,
        )

    return Implement(
        statement="""
            Softplus is `log(1 + exp(x))`. PyTorch's saves its input. Write one whose input may be
            overwritten after the call, as `reuse_input` does.

            A subclass of `torch.autograd.Function` supplies its own backward step. In `forward`,
            `ctx.save_for_backward(t)` saves a tensor. In `backward`, `ctx.saved_tensors` is a tuple
            of what was saved, `grad` is the gradient of the output, and you return that of the
            input.
        """,
        given="""
            def reuse_input(softplus, x):
                scratch = x.clone()
                y = softplus.apply(scratch)
                scratch.zero_()
                return y
        """,
        through="reuse_input",
        starter="""
            class LeanSoftplus(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x):
                    raise NotImplementedError

                @staticmethod
                def backward(ctx, grad):
                    raise NotImplementedError
        """,
        solution=function("y", "(1 - (-saved).exp())"),
        reference="""
            class LeanSoftplus:
                def apply(x):
                    return nn.functional.softplus(x.clone())
        """,
        inputs=["torch.randn(5, requires_grad=True)", "torch.randn(2, 3, requires_grad=True)"],
        alternative=function("x.sigmoid()", "saved"),
        cheats=[
            Cheat(function("x", "saved.sigmoid()"), "raises"),
            Cheat(function("x.data", "saved.sigmoid()"), "wrong gradient"),
            Cheat(function("y", "saved.sigmoid()"), "wrong gradient"),
        ],
        hints=[
            "The slope is `sigmoid(x)`. Can you write that in terms of the output `y`?",
            "`exp(-y)` is `1 / (1 + exp(x))`.",
        ],
        explanation="""
            The slope, `sigmoid(x)`, equals `1 - exp(-y)`, so the output is enough. Saving the slope
            itself also works, at the price of one more tensor: the next layer usually saves `y`
            anyway.
        """,
    )


@exercise("saves-4", "Save a bit, not a float", "medium", minutes=10, varies=True)
def save_a_bit(vary: Vary) -> Optimise:
    gain = vary.pick("gain", 2, [1.25, 1.5, 3, 4, 5])

    def function(result: str) -> str:
        return code(
            """
            def relu_dropout(x, keep):
                return $gain * $result
            """,
            gain=gain,
            result=result,
        )

    through_numpy = code(
        """
        class KeepsAnArray(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.x = x.numpy(force=True).copy()
                return x.relu()

            @staticmethod
            def backward(ctx, grad):
                return grad * grad.new_tensor(ctx.x > 0)

        $function
        """,
        function=function("KeepsAnArray.apply(x) * keep"),
    )

    def inputs(shape: str) -> str:
        return f"torch.randn({shape}, requires_grad=True), torch.rand({shape}) < 0.7"

    return Optimise(
        statement="""
            `relu_dropout` is a ReLU followed by dropout, with the boolean mask `keep`. It is right,
            but it saves two floating-point numbers for each element. Backward only needs to know
            which elements got through.
        """,
        starter=function("x.relu() * keep.to(x.dtype)"),
        solution=function("torch.where(keep & (x > 0), x, 0)"),
        reference=function("((x + x.abs()) / 2 * keep)"),
        inputs=[inputs("12"), inputs("3, 8")],
        budget=Budget(2100, "bytes", inputs("1000")),
        alternative=function("x.masked_fill((x <= 0) | ~keep, 0)"),
        cheats=[
            Cheat(function("x.relu() * keep"), "over budget"),
            Cheat(through_numpy, "over budget"),
            Cheat(function("x.detach().relu() * keep"), "missing gradient"),
        ],
        hints=[
            "`relu` saves its output: 8 bytes an element in float64. A boolean takes 1.",
            "`torch.where` and `masked_fill` save only their mask.",
        ],
        explanation="""
            An element's slope is a constant or zero, so one boolean says it all. `torch.where`
            saves just that, which is a sixteenth of the memory.
        """,
    )
