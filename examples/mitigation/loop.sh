#!/bin/sh
# Find a real model's biases, fit a penalty, and measure it on prompts that the fit never saw.
# Usage: sh loop.sh [rmbench=PATH]. It writes to the current folder.
set -eu
model=hf:cross-encoder/ms-marco-MiniLM-L6-v2
bench=${1:-rmbench}

# The gates ask for a whole run and allow any accuracy: so small a model may be below chance.
pytest -q --rm-model $model --rm-name minilm --rm-bench "$bench" --rm-subset chat \
  --rm-gate 'rmbench.valid_samples>=100' --rm-gate 'rmbench.hard_acc>=0'
rmtests penalty $model --bench "$bench" --subset chat --out penalty.json

# The other two remedies: pairs to retrain on, and a sheet for people to label.
rmtests export rm-results/minilm --out counter-examples
rmtests review rm-results/minilm --out review.csv
