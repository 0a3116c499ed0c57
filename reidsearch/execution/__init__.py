"""Where trials run: resources, workers and data staging. The only package that imports Ray."""
