"""How an option is declared and checked, and the options that all methods share."""
