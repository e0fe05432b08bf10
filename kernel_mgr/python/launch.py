"""The entry point inside a sandbox: launch.py kernel | template MODULE... | stock -f CONNECTION_FILE.

This is a script because `python -m` would put the workspace, and so the user's files, ahead of our imports.
"""

if __name__ == "__main__":
    from cellblock_kernel.startup import main

    main()
