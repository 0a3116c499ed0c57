"""Methods that need more than a loss. Each is a subpackage, which the core knows only through its declarations."""
