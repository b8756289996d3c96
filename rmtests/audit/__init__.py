"""What the reward of an RL run pays for, from its rollout logs."""
