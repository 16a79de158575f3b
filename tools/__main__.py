"""`python -m trajfeed.tools` is the same as `trajfeed`."""

from trajfeed.tools.main import main

if __name__ == "__main__":
    main()
