import torch
from accelerate import Accelerator
from shared import Net, batches

accelerator = Accelerator(cpu=True)
assert accelerator.num_processes == 2
net = Net()
net, optimizer, loader = accelerator.prepare(net, torch.optim.AdamW(net.parameters()), batches())
for batch in loader:
    loss = net(batch)
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(net.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    accelerator.gather(loss.detach())
accelerator.end_training()
