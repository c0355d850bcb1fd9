"""Fine-tunes SmolLM2-135M with transformers' Trainer, and prints MXFP8's loss beside bf16's.

python examples/finetune.py [--steps N] [--eager]

The MXFP8 run is compiled, recomputes its activations, stops halfway, and resumes from its files.
The text is Python's own help. Trainer needs `pip install accelerate`. Tracing the whole model takes
minutes, before the stop and again after it.
"""

import argparse
import gc
import tempfile
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import qopt
from qopt.recipe import MXFP8BlockScaling, Recipe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, TOKENS = 2, 128


class RecipeTrainer(transformers.Trainer):
    """The forward pass settles the recipe of the backward one, and of any recomputation."""

    recipe: Recipe | None = None

    def compute_loss(self, *arguments: Any, **keywords: Any) -> Any:
        with qopt.autocast(enabled=self.recipe is not None, recipe=self.recipe):
            return super().compute_loss(*arguments, **keywords)


class Interruption(transformers.TrainerCallback):
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == state.max_steps // 2:
            control.should_save = control.should_training_stop = True


def passages() -> list[dict[str, torch.Tensor]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    texts = [tokenizer(text, verbose=False).input_ids for text in topics.values()]
    tokens = torch.tensor([token for text in texts for token in text])
    return [{"input_ids": row, "labels": row} for row in tokens.split(TOKENS)[:-1]]


def train(
    settings: dict[str, Any],
    recipe: Recipe | None = None,
    is_compiled: bool = False,
    stops: bool = False,
    resumes: bool = False,
) -> list[float]:
    """The loss of each step so far."""
    gc.collect()  # An earlier run's optimizer is large.
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.config.use_cache = False
    if recipe is not None:
        qopt.convert_(model, filter_fn=lambda layer, name: name != "lm_head")
    if is_compiled:  # Trainer's own option takes only PyTorch's backends.
        model.compile(backend="qopt", fullgraph=True)
    trainer = RecipeTrainer(
        model,
        transformers.TrainingArguments(**settings),
        train_dataset=passages(),
        callbacks=[Interruption()] if stops else [],
    )
    trainer.recipe = recipe
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resumes)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--eager", action="store_true", help="do not compile")
    arguments = parser.parse_args()
    # transformers' attention sets a variable, and Dynamo would therefore not trace its checkpoint.
    torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output_dir": folder,
            "max_steps": arguments.steps,
            "per_device_train_batch_size": BATCH,
            "learning_rate": 1e-4,
            "bf16": True,
            "use_cpu": True,
            "logging_steps": 1,
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        wide = train(settings)
        settings["activation_checkpointing"] = True
        train(settings, MXFP8BlockScaling(), not arguments.eager, stops=True)
        narrow = train(settings, MXFP8BlockScaling(), not arguments.eager, resumes=True)

    print("step    bf16   MXFP8")
    for step, losses in enumerate(zip(wide, narrow, strict=True), 1):
        print(f"{step:4} {losses[0]:7.3f} {losses[1]:7.3f}")


if __name__ == "__main__":
    main()
