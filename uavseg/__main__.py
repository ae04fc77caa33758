"""The entry point of ``python -m uavseg``."""

from uavseg.cli.main import main

if __name__ == "__main__":
    main()
