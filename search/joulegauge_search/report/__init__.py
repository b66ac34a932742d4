"""What a finished search leaves behind."""
