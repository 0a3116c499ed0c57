"""The choices of `model.pooling`. Each maps tokens, [batch, tokens, channels], to fp32 [batch, pooled_dim].

A constructor may accept `dim`, the number of channels, and `prefix`, the number of leading class and register tokens.
"""
