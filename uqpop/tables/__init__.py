"""Tables of individuals and runs, read as people save them and written so that text stays text."""

from uqpop.tables.reading import read_chunks, read_table
from uqpop.tables.writing import write_chunks, write_table

__all__ = ["read_chunks", "read_table", "write_chunks", "write_table"]
