"""From a recipe to the steps to run and the samples that each one gets."""
