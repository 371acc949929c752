"""Reading, overriding and checking recipes."""
