site_name: hf_selfprove
site_description: Self-proving models for the Hugging Face stack
use_directory_urls: false  # so that the built site can be read from its folder
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/site.py]
exclude_docs: |
  site.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/site.py:Doctests"]
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]
validation:
  omitted_files: warn
  unrecognized_links: warn
  absolute_links: warn
  anchors: warn
nav:
  - Quick start: index.md
  - Guides:
      - From a solver to a model: tutorial.md
      - Prove and verify: proving.md
      - Use your reward function: rewards.md
      - Write a verifier: own-systems.md
      - Use an LLM as the prover: llms.md
      - Train with SFT and RL: training.md
      - Trace a solver: tracing.md
      - Make datasets: datasets.md
      - Retry and self-correct: self-correction.md
      - Evaluate: evaluation.md
      - Audit: audit.md
      - Publish: publishing.md
      - Train without an exact verifier: legibility.md
  - Concepts:
      - Proof systems: systems.md
      - Scratchpads: annotations.md
      - Trust and model files: models.md
      - Architecture: architecture.md
  - Results:
      - All figures: results.md
      - GCD: model_cards/gcd.md
      - Large GCD: model_cards/gcd-large.md
      - Sum-check: model_cards/sumcheck.md
      - Graph isomorphism: model_cards/graph-isomorphism.md
      - LoRA: model_cards/gcd-lora.md
  - Reference:
      - Python API: api.md
      - Command line: cli.md
      - Recipes and sweeps: recipes.md
      - File formats: files.md
      - Supported names: reference.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
