"""Making a machine quiet enough to measure, and putting it back."""
