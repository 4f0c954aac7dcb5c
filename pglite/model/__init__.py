"""The exported vector, and the model as it is stored and used."""
