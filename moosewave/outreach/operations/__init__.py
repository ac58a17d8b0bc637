"""Pitching publishers for a mention on their pages, and their replies. Begin with outreach_brief."""
