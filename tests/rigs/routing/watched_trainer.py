"""The built-in trainer, with its routers watched or one of them broken.

DIRECT=FOLDER: each rank writes there what its routers' own maps add up to, by step and layer.
BREAK=off:LAYER:STEP takes that layer's balancing loss away from that step on, and
BREAK=reversed:LAYER:STEP turns its sign, so that the layer is paid for imbalance.
"""

import atexit
import copy
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[3]))
from engines.megatron.trainer.main import main

HOW, LAYER, STEP = os.environ.get("BREAK", "none:0:0").split(":")
counts = defaultdict(int)
step = 1


def is_training_router(module):
    return type(module).__name__ == "TopKRouter" and torch.is_grad_enabled()


def before(module, _):
    if is_training_router(module) and module.layer_number == int(LAYER) and step >= int(STEP):
        if HOW == "off":
            module.config = copy.copy(module.config)
            module.config.moe_aux_loss_coeff = 0.0
        elif "attach_and_log_load_balancing_loss" not in vars(module):
            attach = module.attach_and_log_load_balancing_loss
            module.attach_and_log_load_balancing_loss = (
                lambda activation, coefficient, loss, *rest, **more: attach(
                    activation, -coefficient, -loss, *rest, **more
                )
            )


def after(module, _, output):
    if is_training_router(module):
        counts[f"{step} {module.layer_number}"] += output[1].sum(dim=0)


def next_step(*_):
    global step
    step += 1


def write():
    rows = {key: row.tolist() for key, row in counts.items()}
    Path(os.environ["DIRECT"], f"{os.environ['RANK']}.json").write_text(json.dumps(rows))


def count_steps(module, _):
    """Megatron can be imported only once the trainer has prepared for it."""
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler as Scheduler

    first.remove()
    original = Scheduler.step
    Scheduler.step = lambda self, increment: next_step(original(self, increment))


first = torch.nn.modules.module.register_module_forward_pre_hook(count_steps)
torch.nn.modules.module.register_module_forward_pre_hook(before)
if "DIRECT" in os.environ:
    torch.nn.modules.module.register_module_forward_hook(after)
    atexit.register(write)
main(sys.argv[1:])
