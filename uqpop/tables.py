"""Tables as people save them: the public calls of `uqpop.data`."""

from uqpop.data import read_chunks, read_table, write_chunks, write_table

__all__ = ["read_chunks", "read_table", "write_chunks", "write_table"]
