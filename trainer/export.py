"""The export stage: the folder that vLLM, SGLang and SpecForge load."""

import json
import shlex
from typing import Any

from safetensors.torch import save_file

from trainer.files import Output, replacing, require_same, write_json
from trainer.model.shape import Shape
from trainer.report import say
from trainer.target.loading import Target
from trainer.training.checkpoint import Checkpoint


def export(output: Output, target: Target) -> None:
    checkpoint = Checkpoint(output.checkpoint)
    require_same(checkpoint.recipe, {"model": target.name}, checkpoint.path)
    shape = checkpoint.shape
    tensors = {name: view.clone() for name, view in shape.named(checkpoint.served_weights()).items()}
    with replacing(output.drafter / "model.safetensors") as temporary:
        save_file(tensors, temporary, {"format": "pt"})
    write_json(output.drafter / "config.json", drafter_config(shape, target.config))
    say(f"export: step {checkpoint.step:,} is in {output.drafter}. Serve it with either of:")
    for command in serving_commands(target.name, str(output.drafter.resolve()), shape.block_size):
        say(f"  {shlex.join(command)}")


def serving_commands(model: str, drafter: str, block_size: int) -> list[list[str]]:
    # vLLM counts the proposals, SGLang the whole block.
    speculation = {"method": "dflash", "model": drafter, "num_speculative_tokens": block_size - 1}
    return [
        ["vllm", "serve", model, "--speculative-config", json.dumps(speculation)],
        [
            *("python", "-m", "sglang.launch_server", "--model-path", model),
            *("--speculative-algorithm", "DFLASH", "--speculative-draft-model-path", drafter),
            *("--speculative-num-draft-tokens", str(block_size)),
        ],
    ]


def drafter_config(shape: Shape, target: Any) -> dict[str, Any]:
    return {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "block_size": shape.block_size,
        "num_target_layers": shape.target_layers,
        "dflash_config": {"mask_token_id": shape.mask_token, "target_layer_ids": list(shape.taps)},
        "num_hidden_layers": shape.layers,
        "max_window_layers": shape.layers,
        "layer_types": [
            "sliding_attention" if shape.window(n) else "full_attention" for n in range(shape.layers)
        ],
        "use_sliding_window": bool(shape.sliding_layers),
        "sliding_window": shape.sliding_window or None,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "vocab_size": shape.vocabulary,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "hidden_act": "silu",
        "rms_norm_eps": shape.eps,
        "initializer_range": 0.02,
        "attention_bias": False,
        "attention_dropout": 0.0,
        # Twice: Transformers 5 reads the second, older readers only the first.
        "rope_theta": shape.rope_theta,
        "rope_parameters": {"rope_type": "default", "rope_theta": shape.rope_theta},
        "rope_scaling": None,
        "max_position_embeddings": target.max_position_embeddings,
        "tie_word_embeddings": False,
        "use_cache": True,
        "bos_token_id": target.bos_token_id,
        "eos_token_id": target.eos_token_id,
    }
