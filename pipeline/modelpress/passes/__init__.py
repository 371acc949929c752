"""The pass driver, pattern rewrites, and the passes that several plugins share."""
