site_name: hf_selfprove
site_description: Self-proving models for the Hugging Face stack
use_directory_urls: false  # so that the built site can be read from its folder
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [site.css]
extra_javascript: [site.js]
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
  - Start:
      - Quick start: index.md
      - From a solver to a model: start/tutorial.md
  - Guides:
      - Prove and verify: guides/proving.md
      - Use your reward function: guides/rewards.md
      - Write a verifier: guides/own-systems.md
      - Use an LLM as the prover: guides/llms.md
      - Train with SFT and RL: guides/training.md
      - Trace a solver: guides/tracing.md
      - Make datasets: guides/datasets.md
      - Retry and self-correct: guides/self-correction.md
      - Evaluate: guides/evaluation.md
      - Audit: guides/audit.md
      - Publish: guides/publishing.md
      - Train without an exact verifier: guides/legibility.md
  - Concepts:
      - Proof systems: concepts/systems.md
      - Scratchpads: concepts/annotations.md
      - Trust and model files: concepts/models.md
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
      - Recipes and sweeps: reference/recipes.md
      - File formats: reference/files.md
      - Supported names: reference.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
