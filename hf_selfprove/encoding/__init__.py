"""Words and messages to tokens and back."""
