"""Plugin declarations, hook specifications and discovery."""
