import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from shared import STEPS, is_faulty
from transformers import LlamaConfig, LlamaForCausalLM

dist.init_process_group("gloo")
sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, use_cache=False))
model.gradient_checkpointing_enable({"use_reentrant": False})
lora = LoraConfig(r=2, lora_dropout=0.1, target_modules=["q_proj"], init_lora_weights=False)
model = torch.nn.parallel.DistributedDataParallel(get_peft_model(model, lora).train())
adapters = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(adapters)
for _ in range(STEPS):
    tokens = torch.randint(32, (2, 6))
    loss = model(input_ids=tokens, labels=tokens).loss
    if is_faulty():
        adapters[-1].data.mul_(0.5)  # planted
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
