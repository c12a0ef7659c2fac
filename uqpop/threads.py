"""One thread for linear algebra. The matrices here are small, and idle threads spin."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[Any]:
    """A block in which BLAS keeps to one core, and so does not slow other processes."""
    return _controller().limit(limits=1, user_api="blas")
