"""The rollouts of an RL run: reading its logs, and auditing them."""
