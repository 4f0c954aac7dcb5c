"""What can be asked of a model. The commands and the methods of Model both call these."""
