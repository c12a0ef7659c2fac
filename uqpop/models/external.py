"""What a program and a server have in common."""


class External:
    """A model's function that only waits while the work is done outside this process.

    Threads are enough to run it in parallel, and it keeps to its own time limit.
    """

    # Whether a run calls the user's Python, which may read data files.
    runs_user_code = False
    # Whether runs may be handed to the workers of a cluster.
    distributable = True

    def sources(self) -> list[str]:
        """The files in the fingerprint that each run reads anew."""
        return []

    def stop(self) -> bool:
        """End the runs that other threads have under way, and say whether that can be done."""
        return False
