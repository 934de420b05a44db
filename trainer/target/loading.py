"""Opens the target with Transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from trainer.errors import UsageError, first_line
from trainer.model.drafter import Vocabulary

FAMILIES = ("llama", "qwen2", "qwen3")


class Target:
    """Its config and tokenizer. Each stage loads the weights for itself and lets go of them after."""

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        self.name = name
        if name.startswith((".", "/")) and not Path(name).is_dir():
            raise UsageError(f"there is no folder {name}. Set model= to a hub name or a model's folder.")
        with self._opening():
            self.config: Any = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if self.config.model_type not in FAMILIES or getattr(self.config, "use_sliding_window", False):
            raise UsageError(
                f"{name} is a {self.config.model_type} model. "
                f"Choose a target with full attention from these families: {', '.join(FAMILIES)}."
            )
        with self._opening():
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not self.tokenizer.chat_template:
            raise UsageError(f"{name} has no chat template. Choose the model's chat or instruct version.")
        stops = [self.tokenizer.eos_token_id, self.config.eos_token_id]
        with suppress(OSError):  # the file is optional
            stops.append(transformers.GenerationConfig.from_pretrained(name).eos_token_id)
        self.stop_ids = {id for stop in stops for id in (stop if isinstance(stop, list) else [stop])} - {None}

    def load(self, dtype: torch.dtype) -> Any:
        """The frozen model on the CPU, set to plain greedy decoding whatever its own defaults are."""
        with self._opening():
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                self.name, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
        model, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise UsageError(
                f"{self.name} lacks {len(missing)} tensors, such as {missing[0]}. Fetch it again."
            )
        stops = sorted(self.stop_ids)
        model.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=stops or None, pad_token_id=stops[0] if stops else 0
        )
        return model.eval().requires_grad_(False)

    def mask_token(self, unused_special_ids: Sequence[int]) -> int:
        """The tokenizer's own, else a spare row of the embedding, else a special token the data lacks."""
        if self.tokenizer.mask_token_id is not None:
            return int(self.tokenizer.mask_token_id)
        if len(self.tokenizer) < self.config.vocab_size:
            return len(self.tokenizer)
        if spare := [id for id in unused_special_ids if id not in self.stop_ids]:
            return spare[-1]
        raise UsageError(f"{self.name} has no unused token. Set mask_token= to the id of a rare one.")

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            raise UsageError(
                f"cannot load the model {self.name}: {first_line(error)}\n"
                "Check the name or folder, the network, and $HF_TOKEN if the model is gated."
            ) from None


def vocabulary_of(model: Any) -> Vocabulary:
    return Vocabulary(
        model.get_input_embeddings().weight.detach(), model.get_output_embeddings().weight.detach()
    )
