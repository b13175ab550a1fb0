"""The passes for many small fits, for any array library. Each backend's `batched` module speeds them up."""
