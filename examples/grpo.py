"""GRPO on the verifier's reward, as a script with TRL's command line.

    accelerate launch examples/grpo.py --model_name_or_path runs/sft --output_dir runs/grpo --max_steps 20

Add `--use_peft` for LoRA, and `--system` if the model is no prover yet. Or put the flags in a YAML file, and give
`--config FILE`.
"""

from dataclasses import dataclass, replace

from trl import ModelConfig, TrlParser, get_peft_config

from hf_selfprove import VerifierGRPOConfig, VerifierGRPOTrainer


@dataclass
class ScriptArguments:
    system: str | None = None  # a name or a Python file; by default that of the start model
    dataset_name: str | None = None  # by default the system's sampler is drawn


if __name__ == "__main__":
    script_args, args, model_args = TrlParser(
        (ScriptArguments, VerifierGRPOConfig, ModelConfig)
    ).parse_args_and_config()
    trainer = VerifierGRPOTrainer(
        model=model_args.model_name_or_path,
        system=script_args.system,
        args=replace(args, model_revision=model_args.model_revision, load_in_4bit=model_args.load_in_4bit or None),
        train_dataset=script_args.dataset_name,
        peft_config=get_peft_config(model_args),
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
