"""Python jobs, forked from a template that has no kernel in it. launch_jobs.py is the place to begin."""
