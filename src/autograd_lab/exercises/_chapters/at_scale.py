"""Exercises for "At scale"."""

from typing import Any

import torch

from autograd_lab.exercises._author import (
    Budget,
    Case,
    Cheat,
    Fix,
    Mistake,
    Predict,
    Vary,
    code,
    edit,
    exercise,
)

_CHECKPOINT = "from torch.utils.checkpoint import checkpoint"


@exercise("at-scale-1", "What runs again?", "medium", minutes=8, varies=True)
def what_runs_again(vary: Vary) -> Predict:
    def case(block: str, then: str) -> str:
        return f"gain = torch.full((3,), 2.0)\ny = {block}\n{then}\nreturn y.sum()"

    plain = "(x * gain).tanh()"
    again = f"checkpoint(lambda x: {plain}, x, use_reentrant=False)"
    copied = "checkpoint(torch.mul, x, gain.clone(), use_reentrant=False)"
    cases = [
        Case(
            case(plain, "gain += 1"), "raises", "The product saved `gain`, and the check sees it."
        ),
        Case(case(again, "gain += 1"), "wrong", "The block runs again with the new `gain`."),
        Case(case(again, "y += 1"), "correct", "`tanh` gets a fresh output when it runs again."),
        Case(
            case(again, "gain = gain + 1"),
            "wrong",
            "No tensor is written, but the lambda looks `gain` up again, and finds the new one.",
        ),
        Case(case(plain, "gain = gain + 1"), "correct", "The product holds on to the old tensor."),
        Case(case(plain, "y += 1"), "raises", "`tanh` saved its output."),
        Case(case(copied, "gain += 1"), "correct", "The block was handed a copy."),
    ]
    return Predict(
        statement="""
            `checkpoint` drops the tensors that a block saves, and runs the block again in backward
            to get them back. Each function changes something after its forward pass.
        """,
        given=_CHECKPOINT,
        inputs={"x": "torch.rand(3, requires_grad=True)"},
        cases=vary.shuffle("cases", cases)[:4],
        hints=["If the block ran again at the `return`, would it compute the same thing?"],
        explanation="A checkpointed block is right only if all that it reads stays as it was.",
    )


@exercise("at-scale-2", "A mask in a closure", "hard", minutes=12, varies=True)
def mask_in_a_closure(vary: Vary) -> Fix:
    squash = vary.pick("squash", "tanh", ["sigmoid", "sin", "cos", "atan"])

    def function(parameters: str, reveal: str, arguments: str) -> str:
        return code(
            """
            def reveal_features(layer, h):
                visible = h.new_zeros(h.shape[1])

                def advance($parameters):
                    return layer(h * visible).$squash()

                for t in range(len(visible)):
                    $reveal
                    h = checkpoint(advance, $arguments, use_reentrant=False)
                return h
            """,
            squash=squash,
            parameters=parameters,
            reveal=reveal,
            arguments=arguments,
        )

    fresh = "visible = visible.clone()\nvisible[t] = 1"
    return Fix(
        statement="""
            Each step of `reveal_features` lets the layer see one more feature. With checkpointing
            the values are right and nothing raises, but the gradient is wrong. Mend it, and keep
            its memory low by keeping the checkpoints.
        """,
        given=_CHECKPOINT,
        starter=function("h", "visible[t] = 1", "h"),
        solution=function("h, visible", "visible[t] = 1", "h, visible.clone()"),
        reference=code(
            """
            def reveal_features(layer, h):
                for seen in range(1, h.shape[1] + 1):
                    h = torch.$squash(h[:, :seen] @ layer.weight[:, :seen].T + layer.bias)
                return h
            """,
            squash=squash,
        ),
        inputs=[f"nn.Linear({n}, {n}), torch.randn(2, {n}, requires_grad=True)" for n in (3, 2)],
        budget=Budget(
            6 * 200 * 4 * 8, "bytes", "nn.Linear(4, 4), torch.randn(200, 4, requires_grad=True)"
        ),
        alternative=function("h, visible", fresh, "h, visible"),
        cheats=[
            Cheat(function("h", fresh, "h"), "wrong gradient"),
            Cheat(function("h", "visible.data[t] = 1", "h"), "wrong gradient"),
            Cheat(
                edit(
                    function("h", fresh, "h"),
                    "checkpoint(advance, h, use_reentrant=False)",
                    "advance(h)",
                ),
                "over budget",
            ),
        ],
        hints=[
            "In backward, every step runs `advance` again. What does `visible` hold by then?",
            "Give each step its own mask, as an argument.",
        ],
        explanation="""
            By backward the mask is all ones, so each step is recomputed with the last step's mask.
            Passing a clone as an argument ties each checkpoint to its own. Making a new mask
            without passing it is not enough: the closure would look up the name, and find the last
            one.
        """,
    )


@exercise("at-scale-3", "Under torch.func", "easy", minutes=6, varies=True)
def under_func(vary: Vary) -> Fix:
    dt = vary.pick("dt", 0.1, [0.05, 0.2, 0.25, 0.3, 0.5])
    starter = code(
        """
        def swing(angle):
            angle = angle.clone()
            for _ in range(3):
                angle -= $dt * angle.sin()
            return angle
        """,
        dt=dt,
    )
    return Fix(
        statement="""
            `slope_of_each` takes the gradient of `swing` for a whole batch, with `torch.func`. The
            transforms have the same version check, and it fires. Mend `swing`.
        """,
        given="""
            def slope_of_each(fn, angles):
                slopes, values = torch.func.vmap(torch.func.grad_and_value(fn))(angles)
                return {"values": values, "slopes": slopes}
        """,
        through="slope_of_each",
        starter=starter,
        solution=edit(
            edit(starter, "angle -=", "angle = angle -"), "    angle = angle.clone()\n", ""
        ),
        reference=code(
            """
            def swing(angle, steps=3):
                return swing(angle + $dt * torch.sin(-angle), steps - 1) if steps else angle
            """,
            dt=dt,
        ),
        inputs=["torch.randn(4)", "torch.randn(1)"],
        alternative=edit(starter, "angle.sin()", "angle.clone().sin()"),
        cheats=[
            Cheat(edit(starter, "angle.sin()", "angle.detach().sin()"), "wrong value"),
            Cheat(edit(starter, "angle.sin()", "angle.sin().clone()"), "raises"),
        ],
        hints=["The clone at the top protects the caller's tensor. What does `sin` save?"],
        explanation="""
            `sin` saves `angle`, and the same line then overwrites it. Out of place, each step has
            its own tensor, and the first clone is no longer needed.
        """,
    )


def _size_is_a_buffer(kind: Any) -> None:
    layer = kind()
    at_first = dict(layer.named_buffers()).get("size")
    layer(torch.randn(3, requires_grad=True))
    if at_first is None or dict(layer.named_buffers()).get("size") is not layer.size:
        message = "`size` must be a buffer, both before and after a call, or it is never shared."
        raise Mistake("side effect", message)


@exercise("at-scale-4", "A buffer that is synchronised", "medium", minutes=10)
def synchronised_buffer(vary: Vary) -> Fix:
    starter = code(
        """
        class Rescale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("size", torch.ones(()))

            def forward(self, x):
                self.size = x.detach().abs().mean()
                return x / self.size
        """
    )
    return Fix(
        statement="""
            `Rescale` divides a batch by its mean magnitude, taken as a constant, and keeps that
            number in a buffer. DistributedDataParallel copies the first process's buffers over
            everyone's before each forward, without moving their counters. `with_buffer_sync`
            imitates that. Make the gradient right, and keep the buffer up to date.
        """,
        given="""
            def with_buffer_sync(kind, first, second):
                layer, outputs = kind(), []
                for batch in (first, second):
                    for buffer in layer.buffers():
                        buffer.data.fill_(7)  # as received from the first process
                    outputs.append(layer(batch))
                return {"outputs": outputs, "size": layer.size}
        """,
        through="with_buffer_sync",
        starter=starter,
        solution=edit(starter, "x / self.size", "x / self.size.clone()"),
        reference="""
            class Rescale(nn.Module):
                def forward(self, x):
                    size = x.abs().sum().item() / x.numel()
                    self.size = x.new_tensor(size)
                    return x * (1 / size)
        """,
        inputs=[
            f"torch.randn({n}, requires_grad=True), torch.randn(2, {n}, requires_grad=True)"
            for n in (3, 5)
        ],
        extra=_size_is_a_buffer,
        alternative=edit(starter, "x / self.size", "x / x.detach().abs().mean()"),
        cheats=[
            Cheat(edit(starter, 'register_buffer("size", ', "size = ("), "side effect"),
            Cheat(edit(starter, "x / self.size", "x / self.size.detach()"), "wrong gradient"),
            Cheat(edit(starter, "x / self.size", "x / x.abs().mean()"), "wrong gradient"),
            Cheat(
                edit(
                    starter,
                    "self.size = x.detach().abs().mean()",
                    "self.size.copy_(x.detach().abs().mean())",
                ),
                "raises",
            ),
        ],
        hints=["The division saves its divisor. Who else holds that tensor?"],
        explanation="""
            The first division saves the buffer itself, and the second forward's sync overwrites it.
            Dividing by a clone keeps the save apart from the buffer. In a real job you can also
            turn the sync off, if the buffers need not agree.
        """,
    )
