"""List operators whose lists hold more than the budget, though every member is small beside it."""

import torch
import torch._dynamo  # Optimizers import it late, which would count as growth.


def _parameters():
    """72 MiB, with small members between the large ones so that slices are uneven."""
    shapes = [(1024, 1024), (1024,), (512, 1024), ()] * 12
    return [torch.nn.Parameter(torch.rand(shape)) for shape in shapes]


def _fill_gradients(parameters):
    for parameter in parameters:
        parameter.grad = torch.rand_like(parameter)


def _two_steps(kind, **options):
    parameters = _parameters()
    optimizer = kind(parameters, lr=0.01, **options)
    for _ in range(2):
        _fill_gradients(parameters)
        optimizer.step()
    return parameters, optimizer.state_dict()["state"]


def foreach_adamw():
    return _two_steps(torch.optim.AdamW, foreach=True)


def foreach_sgd():
    return _two_steps(torch.optim.SGD, momentum=0.9, nesterov=True, foreach=True)


def fused_adamw():
    """Its list for amsgrad is empty while the others are not."""
    return _two_steps(torch.optim.AdamW, fused=True)


def fused_sgd():
    return _two_steps(torch.optim.SGD, momentum=0.9, fused=True)


def clip_grad_norm():
    parameters = _parameters()
    _fill_gradients(parameters)
    norms = [torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True) for limit in (9, 1)]
    return norms, [parameter.grad for parameter in parameters]


def scalars_per_member():
    """A list of scalars, or a tensor of them, must be sliced in step with the tensors."""
    with torch.no_grad():
        tensors = _parameters()
        scaled = torch._foreach_mul(tensors, [float(index) for index in range(len(tensors))])
        torch._foreach_addcmul_(tensors, scaled, scaled, torch.rand(len(tensors)))
    return tensors


def fused_step_whose_last_parameter_does_not_fit():
    """With its gradient and two moments it is 80 MiB. An error would come after a partial step."""
    parameters = [torch.nn.Parameter(torch.rand(mib << 18)) for mib in (1, 2, 1, 2, 20)]
    optimizer = torch.optim.Adam(parameters, fused=True)
    for _ in range(2):
        _fill_gradients(parameters)
        optimizer.step()
    return parameters, optimizer.state_dict()["state"]
