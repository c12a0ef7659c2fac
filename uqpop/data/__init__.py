"""Tables of individuals and runs, read as people save them and written so that text stays text."""

from uqpop.data.reading import read_chunks, read_table
from uqpop.data.writing import write_chunks, write_table

__all__ = ["read_chunks", "read_table", "write_chunks", "write_table"]
