"""Customers and subscribers: tags, fields and consent. contacts_suppress stops all mail to someone."""
