"""The page, the summary and JUnit. Each is a function of a manifest."""
