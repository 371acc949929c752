"""Writing canonical ops, with ATen's rules for dtypes and sizes."""
