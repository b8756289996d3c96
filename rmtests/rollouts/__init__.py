"""The rollouts of an RL run: reading its logs, and auditing them."""

# The options of a run that also apply to the model that scores the rollouts again.
MODEL_OPTIONS = (
    *("seed", "base_url", "max_calls", "budget", "dry_run", "min_coverage"),
    *("concurrency", "rpm", "version", "cache", "fresh", "resume"),
)
