"""`auto`: planning a search for a time budget, training the final model, and delivering it."""
