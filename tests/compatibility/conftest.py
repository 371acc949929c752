collect_ignore = ["releases"]  # The scaffolded plugins' tests need their plugin installed.
