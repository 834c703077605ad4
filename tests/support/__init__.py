"""Model builders and helper functions that several test files share."""
