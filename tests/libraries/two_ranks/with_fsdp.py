import torch
import torch.distributed as dist
from shared import STEPS, Net
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
mesh, net = init_device_mesh("cpu", (2,)), Net()
for module in (net.first, net.last, net):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
for _ in range(STEPS):
    net(torch.randn(4, 4)).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
