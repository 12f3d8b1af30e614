"""`python -m loopcast`."""

from loopcast.cli import main

if __name__ == "__main__":
    main()
