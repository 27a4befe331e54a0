# The causes that the decoder can suggest. docs/decoder.md explains the fields and the traits.

step:
  title: An optimizer step came before a pending backward
  advice: >-
    `step()` overwrites the weights. Run the forward pass again after it, or finish every backward
    that uses those weights first.
  chapter: training-loops
  program: |2
      judge = nn.Linear(4, 1)
      optimizer = torch.optim.SGD(judge.parameters())
    - loss = judge(x).mean()
      judge(torch.ones(4)).backward()
    ! optimizer.step()
    + loss = judge(x).mean()
      loss.backward()
  clues:
    - when: float transposed written-before
      weight: 9
      says: A `Linear({0}, {1})` saves its weight transposed, with just this shape.
    - when: float transposed
      weight: 5
      says: This could be the weight of a `Linear({0}, {1})`, which is saved transposed.
    - when: float leaf kernel written-before
      weight: 9
      says: "`{shape}` with no operation looks like a convolution's weight."
    - when: float leaf written-before
      weight: 7
      says: It has no operation, and was written before it was saved, as a new weight is.
    - when: float leaf
      weight: 6
      says: A parameter has no operation in its message. Look for one of shape `{shape}`.
    - when: "!integer"
      weight: 2
      says: This is the commonest cause in public reports.

carried:
  title: A state or a loss was carried into the next step
  advice: >-
    The next backward then runs into the last step's graph, whose weights have changed. Detach what
    you carry, and drop `retain_graph=True`.
  chapter: training-loops
  program: |2
      cell = nn.Linear(4, 4)
      optimizer = torch.optim.SGD(cell.parameters())
      state = torch.zeros(4)
      for row in x:
    +     state = state.detach()
          state = cell(state + row)
          loss = state.sum()
    -     loss.backward(retain_graph=True)
    +     loss.backward()
    !     optimizer.step()
  clues:
    - when: float transposed|leaf retain-graph
      weight: 10
      says: Your traceback has `retain_graph=True`, and `{shape}` could be a weight.
    - when: float transposed written-before
      weight: 7
      says: "`{shape}` could be a weight, saved before the last step changed it."
    - when: float leaf kernel|matrix written-before
      weight: 5.7
      says: "`{shape}` could be a convolution's or a recurrent layer's weight, from the last step."

weight-edit:
  title: Your own code changed a weight before backward
  advice: >-
    Clipping, a moving average or an update by hand counts as a write, even under `no_grad`. Move it
    after the backward, or before the forward.
  chapter: training-loops
  program: |2
      layer = nn.Linear(4, 1)
      loss = layer(x).mean()
    + loss.backward()
      with torch.no_grad():
    !     layer.weight.clamp_(-0.1, 0.1)
    - loss.backward()
  clues:
    - when: float transposed written-before
      weight: 6.9
      says: "`{shape}` could be the transposed weight of a `Linear({0}, {1})`."
    - when: float leaf written-before
      weight: 5.5
      says: "`{shape}` has no operation, and was written before it was saved, as a weight is."

batch-norm:
  title: DistributedDataParallel overwrote BatchNorm's statistics
  advice: >-
    It copies the buffers at each forward, which up to torch 2.11 spoils the forward before. Give it
    `broadcast_buffers=False` (`forward_sync_buffers=False` from 2.13). This program makes the copy
    by hand.
  chapter: at-scale
  program: |2
      norm = nn.BatchNorm1d(4)
      first = norm(x)
    - norm.running_var.copy_(norm.running_var.clone())
      loss = (first * norm(x.sin())).sum()
      loss.backward()
  clues:
    - when: float leaf vector distributed|saved-by-BatchNorm
      weight: 10.5
      says: Your traceback points to BatchNorm or to several ranks, and `{shape}` fits its statistics.
    - when: float leaf vector written-before
      weight: 8
      says: "`{shape}` with no operation is likely the running statistics of a BatchNorm of {0} channels."
    - when: float leaf vector
      weight: 5.8
      says: "`{shape}` with no operation could be the running statistics of a BatchNorm."

buffer:
  title: A buffer was updated after the forward pass used it
  advice: >-
    A queue, a running average or a power iteration's vector is saved like any other operand. Update it
    by assigning a new tensor to its name.
  chapter: spectral-norm
  program: |2
      queue = torch.randn(4, 4)
      loss = (x @ queue).square().mean()
    - queue[:2] = torch.randn(2, 4)
    + queue = torch.cat([torch.randn(2, 4), queue[2:]])
      loss.backward()
  clues:
    - when: float leaf
      weight: 6.5
      says: No recorded operation made this tensor, so it may be a buffer or a constant.
    - when: integer leaf
      weight: 6
      says: A buffer can hold indices. DistributedDataParallel rewrites it at each forward.

refilled:
  title: An input was refilled before backward
  advice: >-
    A layer saves its input, and a loss saves its target. Make a new tensor for each batch, in place
    of `copy_`, `fill_` or `normal_`.
  chapter: saves
  program: |2
      target = torch.ones(2, 4)
      loss = nn.functional.mse_loss(x, target)
    - target.fill_(0)
    + target = torch.zeros(2, 4)
      loss = loss + nn.functional.mse_loss(x.sin(), target)
      loss.backward()
  clues:
    - when: float leaf
      weight: 5.9
      says: Data has no operation in its message. Is `{shape}` the shape of a batch, or of its targets?

max-norm:
  title: An embedding with max_norm rescaled its own weight
  advice: Each call of such an embedding writes to its weight. Clone the weight for any other use.
  chapter: saves
  program: |2
      table = nn.Embedding(3, 4, max_norm=1.0)
    - scores = x @ table.weight.T
    + scores = x @ table.weight.clone().T
    ! rows = table(torch.tensor([0, 1]))
      loss = scores.sum() + rows.sum()
      loss.backward()
  clues:
    - when: float transposed
      weight: 5.3
      says: This could be the transposed weight of an `Embedding({1}, {0})`.
    - when: float leaf matrix written-before
      weight: 5.6
      says: This could be the weight of an `Embedding({0}, {1})`.

indices:
  title: Labels, indices or a mask were changed after use
  advice: They need no gradient, but backward needs them. Make a new tensor, or write to a clone.
  chapter: saves
  program: |2
      labels = torch.tensor([1, 3])
      loss = nn.functional.cross_entropy(x, labels)
    + labels = labels.clone()
    ! labels[labels == 3] = 0
      loss.backward()
  clues:
    - when: integer
      weight: 9
      says: A tensor of integers or Booleans is saved by indexing, masking, an embedding or a loss.

augmented:
  title: A `+=` or its kin overwrote a saved output
  advice: Write `out = out + x`, on that line only. The same goes for `*=`, `/=` and `add_`.
  chapter: saves
  program: |2
      out = x.relu()
    - out += x
    + out = out + x
      loss = out.sum()
      loss.backward()
  clues:
    - when: saves-output
      weight: 8
      says: "`{op}` saves its own output. Look for a `+=` on that output, as in a residual connection."
    - when: activation
      weight: 6
      says: With `inplace=True`, `{op}` may save its own output. Look for a `+=` on that output.
    - when: unlisted
      weight: 5
      says: If `{op}` saves its own output, look for a `+=` on that output.
    - when: "!integer !leaf"
      weight: 1.9
      says: This is the second commonest cause in public reports.

inplace-layer:
  title: A layer with `inplace=True` overwrote its input
  advice: Remove `inplace=True` from the layer that comes after the one that saved.
  chapter: saves
  program: |2
      out = nn.ReLU()(x)
    - out = nn.Dropout(inplace=True)(out)
    + out = nn.Dropout()(out)
      loss = out.sum()
      loss.backward()
  clues:
    - when: saves-output
      weight: 6.5
      says: Does an in-place dropout or activation come straight after `{op}`?
    - when: activation
      weight: 7.5
      says: "`{op}` may be the write itself: its layer takes `inplace=True`."
    - when: Mul
      weight: 5
      says: An in-place dropout shows as `Mul`.
    - when: "!integer !leaf"
      weight: 1.8
      says: This is a common cause in public reports.

assigned:
  title: An assignment to a slice or a mask overwrote a saved tensor
  advice: A write to any part moves the whole tensor's counter. Write to a clone.
  chapter: views
  program: |2
      p = x.softmax(dim=1)
    + p = p.clone()
    ! p[:, 3] = 0
      loss = p.sum()
      loss.backward()
  clues:
    - when: assignment
      weight: 9
      says: "`{op}` is what a write to a slice, an index or a mask leaves behind."
    - when: saves-output
      weight: 7
      says: Look for `y[…] = …`, `masked_fill_` or `clamp_` on the output of `{op}`.
    - when: view
      weight: 4
      says: "`{op}` means a view. An assignment to its base, the tensor that it looks at, counts too."
    - when: "!integer !leaf"
      weight: 1.7
      says: This is a common cause in public reports.

table:
  title: A tensor was filled slice by slice, from its own slices
  advice: >-
    A saved slice shares its counter with the whole tensor. Keep the pieces in a list and stack them,
    or clone each slice that you read.
  chapter: chart
  program: |2
    - h = torch.ones(3, 4)
    + h = [torch.ones(4)]
      for t in range(2):
    -     h[t + 1] = h[t] * x[t]
    +     h.append(h[t] * x[t])
    + h = torch.stack(h)
      loss = h.sum()
      loss.backward()
  clues:
    - when: float view
      weight: 6.8
      says: "`{op}` means a view, such as one row, column or time step of a larger tensor."
    - when: float view several-writes
      weight: 8.5
      says: "`{op}` means a view, and {writes} writes since the save suggest a loop over its base."
    - when: float view often-written
      weight: 7.5
      says: "`{op}` means a view, and so many writes before the save suggest a loop over its base."
    - when: CopySlices
      weight: 7
      says: "`CopySlices` means that part of this tensor was assigned to."

operand:
  title: An in-place operation overwrote the input of an earlier one
  advice: >-
    The earlier one can be on the same line, as here. Use the form that makes a new tensor:
    `h = h / n` for `h /= n`, and `h.unsqueeze(0)` for `h.unsqueeze_(0)`.
  chapter: saves
  program: |2
      h = x + 1
    - h /= h.norm()
    + h = h / h.norm()
      loss = h.sum()
      loss.backward()
  clues:
    - when: can-write !saves-output !assignment
      weight: 8.2
      says: "`{op}` does not save its output, so it is likely the write: look for `{method}`."
    - when: can-write saves-output
      weight: 5.5
      says: "`{op}` may also be the write itself: look for `{method}`."
    - when: float view
      weight: 5.2
      says: A `+=` or a `*=` on the base of a view, or on another of its views, counts too.

alias:
  title: A write through `detach()`, or under `no_grad`, reached a saved tensor
  advice: >-
    `detach()` shares the tensor's memory and its counter, and so may `.float()`, `.cpu()` and
    `.contiguous()`. Clone before you write.
  chapter: views
  program: |2
      h = x @ torch.ones(4, 4)
      loss = h.square().mean()
    - shown = h.detach()
    + shown = h.detach().clone()
    ! shown -= shown.min()
      loss.backward()
  clues:
    - when: only-makes
      weight: 8
      says: "`{op}` neither saves its output nor writes in place, so autograd did not record the write."
    - when: can-write|saves-output
      weight: 4.8
      says: If `{op}` only made the tensor, the write may be one that autograd did not record.

function:
  title: A custom Function wrote to a saved tensor
  advice: In its `forward` and its `backward`, compute into new tensors.
  chapter: silent
  program: |2
      class Double(torch.autograd.Function):
          @staticmethod
          def forward(ctx, h):
    -         ctx.mark_dirty(h)
    -         return h.mul_(2)
    +         return h * 2

          @staticmethod
          def backward(ctx, grad):
              return grad * 2

      h = x + 1
      loss = h.sin().sum() + Double.apply(h).sum()
      loss.backward()
  clues:
    - when: custom
      weight: 7
      says: "`{op}` is not in our table of operations, so it may be a custom Function."
