"""`python -m uqpop` is the `uqpop` command."""

from uqpop.cli import main

if __name__ == "__main__":
    main()
