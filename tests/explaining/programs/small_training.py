"""Every size is a whole number of MiB. A comment gives what its line returns."""

import hashlib

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Linear(1024, 2048, bias=False)
        self.narrow = nn.Linear(2048, 512, bias=False)

    def forward(self, x):
        return self.narrow(self.wide(x).relu_())


torch.manual_seed(0)
net = Net()
optimizer = torch.optim.Adam(net.parameters())
batch = torch.rand(4096, 1024)  # rand created 16
for _ in range(2):
    optimizer.zero_grad(set_to_none=False)
    net(batch).sum().backward()
    optimizer.step()

batch.contiguous()  # contiguous view 0
turned = batch.t()  # t view 0
turned.contiguous()  # contiguous copy 16
batch.reshape(-1)  # reshape view 0
turned.reshape(-1)  # reshape copy 16
batch.float()  # to view 0
batch.double()  # to copy 32
batch[:1].expand(9, -1)  # expand view 0
batch.mul_(2)  # mul_ in-place 0
torch.neg(batch, out=batch)  # neg in-place 0
print(hashlib.sha256(net.wide.weight.detach().numpy()).hexdigest())
