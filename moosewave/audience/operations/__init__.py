"""Who meets conditions on tags, fields, orders or past mail: count them, list them, or save a segment."""
