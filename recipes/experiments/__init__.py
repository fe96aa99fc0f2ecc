"""The tables, as data. To add one, list it in a module's TABLES and copy a table script for its name."""

from recipes.experiments import iwslt, tatoeba

TABLES = {table.name: table for table in (*iwslt.TABLES, *tatoeba.TABLES)}
