"""The built-in plugins. Each registers by entry point, as any other plugin does."""
