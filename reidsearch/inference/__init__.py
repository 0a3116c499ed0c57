"""Using a trained model: matching against a gallery, evaluation on other data, and export for trackers."""
