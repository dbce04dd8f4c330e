"""Megatron's own training loop on CPUs, with its routers unchanged. It takes Megatron's flags."""

import sys
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[3]))
sys.modules.update(dict.fromkeys(["transformer_engine", "apex"]))
from engines.megatron.trainer import cpu  # noqa: E402

cpu.adapt()
from megatron.core.enums import ModelType  # noqa: E402
from megatron.training import argument_utils, global_vars, initialize, training  # noqa: E402
from megatron.training.arguments import parse_and_validate_args  # noqa: E402
from megatron.training.losses import build_loss_func  # noqa: E402


def nothing(*_, **__):
    pass


# These need a GPU or a compiler.
initialize._compile_dependencies = nothing
training.set_jit_fusion_options = training.warmup_training_kernels = nothing
training.initialize_megatron = partial(initialize.initialize_megatron, allow_no_cuda=True)
torch.cuda.device_count = lambda: 1


class Counting(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        args = global_vars.get_args()
        return (37 * index + torch.arange(args.seq_length + 1)) % args.vocab_size


def datasets(sizes, vp_stage=None):
    return Counting(), Counting(), Counting()


def forward_step(data, model):
    batch = next(data)
    tokens, labels = batch[:, :-1].contiguous(), batch[:, 1:].contiguous()
    positions = torch.arange(tokens.shape[1]).expand_as(tokens)
    loss = partial(build_loss_func(global_vars.get_run_config()), torch.ones_like(labels))
    return model(tokens, positions, None, labels=labels), loss


datasets.is_distributed = True
config = argument_utils.pretrain_cfg_container_from_args(parse_and_validate_args())
global_vars.set_run_config(config)
training.pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
