"""The types and contracts that every other layer shares."""
