"""From ATen calls to canonical ops: the half of importing that every importer shares."""
