"""CPU-optimised replacements for standard layers. Their results differ only in rounding."""
