#!/usr/bin/env python3
"""Put launches to the real vLLM, in one process: a JSON list of words on each line of the input.

A launch goes through the parser, the server's own checks and the engine's configuration. Then its
model is built without weights, as the first rank would. The file that is named gets a line for
each: why that failed, or null. With --kv-cache-memory-bytes, a launch that starts gets the
maximum concurrency that vLLM would print.
"""

import contextlib
import copy
import io
import json
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.entrypoints.common.cli_args import validate_api_server_args
from vllm.model_executor.model_loader import get_model_loader_cls
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config
from vllm.v1.worker.cpu.attn_utils import get_kv_cache_layer_configs
from vllm.v1.worker.worker_base import WorkerBase

registry._run_in_subprocess = lambda function: function()
command, parser = ServeSubcommand(), FlexibleArgumentParser()
command.subparser_init(parser.add_subparsers(dest="subparser"))


def build(config):
    layout = config.parallel_config
    tp, dp = layout.tensor_parallel_size, layout.data_parallel_size
    sizes = {"TP": tp, "PP": layout.pipeline_parallel_size, "DP": dp, "EP": tp * dp, "PCP": 1}
    for name, size in (sizes | {"DCP": layout.decode_context_parallel_size, "WORLD": 1}).items():
        group = MagicMock(world_size=size, rank=0, rank_in_group=0)
        group.is_first_rank, group.is_last_rank = True, size == 1
        group.device_group.size.return_value, group.device_group.rank.return_value = size, 0
        setattr(parallel_state, f"_{name}", group)
    with torch.device("meta"), set_default_torch_dtype(config.model_config.dtype):
        initialize_model(config)


def max_concurrency(config, size):
    """By the steps of the engine's own start."""
    current_platform.update_block_size_for_backend(config)
    if block := planning.resolve_mamba_block_size(config, [get_kv_cache_layer_configs(config)]):
        config.cache_config.mamba_block_size = block
    layers = get_kv_cache_layer_configs(config)
    layouts = WorkerBase.get_supported_kv_cache_layouts(MagicMock(vllm_config=config))
    resolve_kv_cache_layout(config, [layouts], [*layers.values()])
    groups = planning.get_global_kv_cache_groups(config, [layers])
    (cache,) = planning.get_kv_cache_configs(config, [layers], [size], groups)
    return get_max_concurrency_for_kv_cache_config(config, cache)


def answer(words):
    complaint, environment = io.StringIO(), dict(os.environ)
    try:
        with contextlib.redirect_stderr(complaint):
            # vLLM changes defaults in place, which would carry over to the next launch.
            args = copy.deepcopy(parser.parse_args(["serve", *words]))
        args.model = args.model_tag
        command.validate(args)
        engine = AsyncEngineArgs.from_cli_args(args)
        validate_api_server_args(args)
        config = engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
        get_model_loader_cls(config.load_config)
        with set_current_vllm_config(config):
            build(config)
            size = args.kv_cache_memory_bytes
            return max_concurrency(config, size) if size else None
    except SystemExit:
        return complaint.getvalue().strip().splitlines()[-1]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        os.environ.clear()
        os.environ.update(environment)


with Path(sys.argv[1]).open("w") as results:
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=results, flush=True)
