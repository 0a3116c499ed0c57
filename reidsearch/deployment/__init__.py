"""The loader module that every saved `MLmodel` file names. Its path must not change."""
