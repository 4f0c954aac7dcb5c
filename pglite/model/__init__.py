"""The model, as it is stored and used."""
