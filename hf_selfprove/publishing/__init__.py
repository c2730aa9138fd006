"""Cards, reports, clean folders, and the Hub."""
