"""LLM judges behind an OpenAI-compatible API."""
