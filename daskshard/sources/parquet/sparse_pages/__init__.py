"""An optional fast path for large, sparse tensors. Arrow reads whatever it leaves."""
