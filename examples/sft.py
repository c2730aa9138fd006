"""Supervised fine-tuning on transcripts, as a script with TRL's command line.

    accelerate launch examples/sft.py --system gcd --output_dir runs/sft --max_steps 500

Add `--model_name_or_path NAME --use_peft` for LoRA on an LLM, or put the flags in a YAML file and give `--config FILE`.
"""

from dataclasses import dataclass, replace

from trl import ModelConfig, TrlParser, get_peft_config

from hf_selfprove import TranscriptConfig, TranscriptTrainer


@dataclass
class ScriptArguments:
    system: str | None = None  # a name or a Python file; by default that of the start model
    dataset_name: str | None = None  # by default the system's sampler is drawn


if __name__ == "__main__":
    script_args, args, model_args = TrlParser((ScriptArguments, TranscriptConfig, ModelConfig)).parse_args_and_config()
    trainer = TranscriptTrainer(
        model=model_args.model_name_or_path,
        system=script_args.system,
        args=replace(args, model_revision=model_args.model_revision, load_in_4bit=model_args.load_in_4bit or None),
        train_dataset=script_args.dataset_name,
        peft_config=get_peft_config(model_args),
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
