"""The samples on which builds depart most from their source, kept for the report."""
