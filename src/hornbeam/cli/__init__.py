"""The `hornbeam` command."""
