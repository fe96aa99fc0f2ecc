"""Recipes: model scripts in iwslt/ and tatoeba/, tables in experiments/, and the runner of both."""
