"""What runs inside a cellblock Python kernel. docs/kernel.md describes it; startup.py is the place to begin."""
