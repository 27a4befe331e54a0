"""The rules, grouped by where they edit. `catalogue.py` puts them in order."""
