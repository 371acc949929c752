"""What a compression stage may lose, and how that is measured."""
