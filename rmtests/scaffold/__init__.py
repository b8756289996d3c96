"""The config and the CI job that `rmtests init` writes for a project."""
