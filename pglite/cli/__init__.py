"""Arguments in; progress, tables and exit codes out."""
