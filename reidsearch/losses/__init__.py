"""Loss terms. `declarations` lists them with their config keys."""
