"""What a run reads and writes."""

from engines.megatron.flags.spec import Group, blend, integer, switch, text


class Data(Group):
    TITLE = "Data"

    data_path = blend("Prefixes of preprocessed data, each optionally after a weight.")
    split = text(None, "Training, validation and test shares, as in 969,30,1.")
    data_cache_path = text(None, "Folder for the data set's index files.")
    mock_data = switch("Train on generated tokens.")
    num_workers = integer(2, "Data-loader processes for each rank.")
    tokenizer_type = text(
        None,
        "Kind of tokenizer.",
        "HuggingFaceTokenizer NullTokenizer Llama2Tokenizer GPT2BPETokenizer TikTokenizer"
        " SentencePieceTokenizer GPTSentencePieceTokenizer BertWordPieceLowerCase"
        " BertWordPieceCase MultimodalTokenizer NullMultimodalTokenizer SFTTokenizer",
    )
    tokenizer_model = text(None, "The tokenizer's file, folder or hub name.")
    vocab_file = text(None, "Vocabulary of a BPE or WordPiece tokenizer.")
    merge_file = text(None, "Merges of a BPE tokenizer.")
    train_data_path = blend("Like data-path, for training alone; then no split.")
    valid_data_path = blend("Like data-path, for validation alone.")
    test_data_path = blend("Like data-path, for testing alone.")
    data_args_path = text(None, "File that holds what data-path would, for long blends.")
    per_split_data_args_path = text(None, "JSON file with a blend for each of the three splits.")


class Checkpoints(Group):
    TITLE = "Checkpoints"

    save = text(None, "Folder that checkpoints are written to.")
    save_interval = integer(None, "Steps between checkpoints.")
    load = text(None, "Folder to resume from.")
    ckpt_format = text("torch_dist", "File layout.", "torch torch_dist torch_dcp fsdp_dtensor")
    async_save = switch("Write checkpoints while training goes on.")
    finetune = switch("Load only the weights, and start at step 0.")
    no_load_optim = switch("Do not load the optimizer state.")
    no_load_rng = switch("Do not load the random-number state.")
    no_save_optim = switch("Do not save the optimizer state.")
    use_persistent_ckpt_worker = switch("Keep one background writer; async-save needs it in 0.21.")
    pretrained_checkpoint = text(None, "Weights to start from when load holds no checkpoint.")


class Logging(Group):
    TITLE = "Logging"

    log_interval = integer(100, "Steps between iteration lines, and so between plotted points.")
    log_throughput = switch("Add TFLOP/s per GPU to the iteration line.")
    log_memory_interval = integer(None, "Steps between memory reports; only at the start if unset.")
    log_params_norm = switch("Add the norm of the weights to the iteration line.")
    moe_per_layer_logging = switch("Send each layer's auxiliary losses to TensorBoard.")
    tensorboard_dir = text(None, "Folder for TensorBoard events.")
    wandb_project = text(None, "Weights & Biases project to log to.")
    wandb_exp_name = text(None, "Weights & Biases run name.")
