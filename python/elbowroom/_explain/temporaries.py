"""Why each family of PyTorch's operators takes hidden temporaries, and how to avoid them."""

import re

_FIXES = {
    r"matmul|bmm|linear|einsum": (
        "The usual cause is a broadcast operand, which is copied for each item of the batch. "
        "Name the axes, or go in pieces:\n"
        '    result = torch.einsum("abij,bjk->abik", a, b)\n'
        "    result = torch.cat([piece @ b for piece in a.split(8)])"
    ),
    r"_?conv.*": (
        "The usual cause is the fallback kernel, which unfolds its whole batch. "
        "float32 has a direct kernel. If you need another type, go in pieces:\n"
        "    result = F.conv2d(images.float(), weight.float())\n"
        "    result = torch.cat([F.conv2d(piece, weight) for piece in images.split(1)])"
    ),
    r"(nan)?(sum|mean)|prod|cumsum|.*norm|std|var": (
        "The usual cause is an input that is converted or copied whole before it is reduced. "
        "Count a mask directly, or reduce in pieces:\n"
        "    count = mask.count_nonzero()\n"
        "    total = sum(piece.sum() for piece in x.flatten().split(1 << 20))"
    ),
    r".*loss.*|.*entropy.*|kl_div": (
        "The loss is computed for every element, expanded ones too, before it is reduced. "
        "Reduce in pieces:\n"
        "    pairs = zip(output.split(64), target.split(64))\n"
        '    loss = sum(F.mse_loss(a, b, reduction="sum") for a, b in pairs) / output.numel()'
    ),
    r".*attention.*": (
        "The plain kernel builds every attention weight. The fused one may need 4-dimensional "
        "inputs and, on the CPU, no dropout:\n"
        "    result = F.scaled_dot_product_attention(query, key, value, dropout_p=0.0)"
    ),
}


_IN_BACKWARD = (
    "Temporaries grow with the batch, so run it in pieces, and let the gradients add up:\n"
    "    for piece in batch.chunk(4):\n"
    "        (compute_loss(piece) / 4).backward()"
)


def fix_for(operator: str, in_backward: bool) -> str:
    if in_backward:
        return _IN_BACKWARD
    for pattern, fix in _FIXES.items():
        if re.fullmatch(pattern, operator):
            return fix
    name = operator if operator.isidentifier() else "operation"
    return (
        "Temporaries grow with the operands, so go in pieces along an axis whose items are "
        "independent:\n"
        f"    result = torch.cat([torch.{name}(piece, ...) for piece in x.split(8)])"
    )
