"""Random walks: their options, the routes that they may take, and what is drawn for them."""
